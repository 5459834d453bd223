"""The decorators that compile kernels with Numba, and their disk cache.

This module uses private names of Numba to shorten start-up. Each use is guarded, so a Numba
without them is only slower.
"""

import functools
import hashlib
import pickle
import uuid
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import caching, codegen, compiler, cpu, event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS: dict[str, Any] = {"error_model": "numpy"}
if hasattr(getattr(cpu, "CPUTargetOptions", None), "_nrt"):
    _FLAGS["_nrt"] = False  # kernels allocate nothing, so they need no atomic reference counts


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls: on first use, cached on disk, and run without the GIL."""
    flags = {"nogil": True, "no_cfunc_wrapper": True, **_FLAGS}
    compiled = numba.njit(pipeline_class=_KernelCompiler, **flags)(function)
    users_folder = numba.config.CACHE_DIR
    folder = numba.config.CACHE_DIR = _cache_folder(Path(function.__code__.co_filename).parent)
    try:
        with suppress(AttributeError, TypeError, RuntimeError):  # no cache: compile in every run
            cache = caching.FunctionCache(function)
            _guard_cache(cache, function.__name__)
            if Path(cache.cache_path).is_relative_to(folder):  # others may hold stale kernels
                compiled._cache = cache
    finally:
        numba.config.CACHE_DIR = users_folder
    return compiled


def jit_helper(function: Function) -> Function:
    """Let kernels call this function. Python can still call it, uncompiled."""
    return register_jitable(pipeline_class=_HelperCompiler, forceinline=False, **_FLAGS)(function)


def jit_inline(function: Function) -> Function:
    """Like `jit_helper`, for a function that is to be inlined into its callers.

    Numba compiles a function anew for each kind of caller: kernel, helper or inlined.
    """
    return register_jitable(pipeline_class=_HelperCompiler, forceinline=True, **_FLAGS)(function)


@functools.cache
def _cache_folder(home: Path) -> str:
    """Name the cache of the kernels in the folder `home` after all the source that they may call.

    Numba's own key has the processor and its features, but misses edits to a callee's file.
    """
    package = Path(__file__).parent.parent
    folders = {home, package / "kernels", package / "nn"}
    digest = hashlib.sha256(numba.__version__.encode())
    for source in sorted(path for folder in folders for path in folder.glob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("plainprop")
    return str(Path(root, digest.hexdigest()[:16]))


def _guard_cache(cache: Any, name: str) -> None:
    """Make a kernel's cache quick to load, and safe from damage, a full disk and other runs."""
    files = cache._cache_file
    save, load, dump = files.save, files.load, files._dump

    def save_with_checksum(key: Any, kernel: Any) -> None:
        content = dump(kernel)
        save(key, (zlib.crc32(content), content))

    def load_if_whole(key: Any) -> Any:  # damaged machine code would unpickle, and then crash
        checksum, content = load(key) or (None, b"")
        return pickle.loads(content) if checksum == zlib.crc32(content) else None

    files.save, files.load = save_with_checksum, load_if_whole
    # Numba numbers the files, so two processes could file different signatures under one name.
    files._data_name = lambda _: f"{name}.{uuid.uuid4().hex}.nbc"
    files._load_index = _ignoring_errors(files._load_index, dict)
    cache.save_overload = _ignoring_errors(cache.save_overload)
    # The public `load_overload` first imports all of Numba, in 0.5 s.
    cache.load_overload = _ignoring_errors(cache._load_overload)


def _ignoring_errors(function: Callable, default: Callable = lambda: None) -> Callable:
    """Return default() where `function` fails. A damaged pickle can raise any kind of error."""

    def call(*arguments: Any) -> Any:
        with suppress(Exception):
            return function(*arguments)
        return default()

    return call


_Library: Any = getattr(codegen, "JITCodeLibrary", object)


class _KernelLibrary(_Library):
    """A kernel whose helpers are private to it, so that LLVM drops the arguments they never use.

    Numba passes seven numbers for each array, which on a tiny network rivals the arithmetic.
    """

    def _optimize_final_module(self) -> None:
        for function in getattr(getattr(self, "_final_module", None), "functions", ()):
            if function.linkage.name == "linkonce_odr":
                function.linkage = "internal"
        super()._optimize_final_module()


class _HelperLibrary(_Library):
    """Code that is only ever linked into a kernel, and optimized there.

    Numba would optimize a helper and make machine code of it, and again for each caller above it.
    That is half the time of a first run.
    """

    def _optimize_final_module(self) -> None:
        needed = ("_finalized", "_get_module_for_linking", "_final_module")
        if not all(hasattr(self, name) for name in needed):
            return super()._optimize_final_module()
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the callers
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _KernelCompiler(compiler.Compiler):
    """Numba's pipeline, compiling into a library of ours."""

    library_class: Any = _KernelLibrary

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        with suppress(AttributeError, TypeError):
            self.state.library = self.library_class(self.state.targetctx.codegen(), "plainprop")
            self.state.library.enable_object_caching()


class _HelperCompiler(_KernelCompiler):
    """The same for a helper."""

    library_class = _HelperLibrary


def announce_compilation(announce: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `announce` once if anything has to be compiled, rather than loaded, meanwhile."""
    announce_once = functools.cache(announce)

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            announce_once()

        on_end = on_start  # Numba wants both

    return event.install_listener("numba:compile", Listener())
