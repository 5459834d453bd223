"""The decorators that compile kernels with Numba, and their disk cache.

This module uses private names of Numba to shorten start-up. Each use is guarded, so a Numba
without them is only slower.
"""

import functools
import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import codegen, compiler, cpu, event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS: dict[str, Any] = {"error_model": "numpy"}
if hasattr(cpu.CPUTargetOptions, "_nrt"):
    _FLAGS["_nrt"] = False  # kernels allocate nothing, so they need no atomic reference counts


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls: on first use, cached on disk, and run without the GIL."""
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_FLAGS)(function)
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(Path(function.__code__.co_filename).parent)
    try:
        with suppress(RuntimeError):  # no folder can be written: compile in every run
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    with suppress(AttributeError):
        _tune_cache(compiled._cache, function.__name__)
    return compiled


def jit_helper(function: Function) -> Function:
    """Let kernels call this function. Python can still call it, uncompiled."""
    register_jitable(pipeline_class=_HelperCompiler, forceinline=False, **_FLAGS)(function)
    return function


def jit_inline(function: Function) -> Function:
    """Like `jit_helper`, for a function that is to be inlined into its callers.

    Numba compiles a function anew for each kind of caller: kernel, helper or inlined.
    """
    register_jitable(pipeline_class=_HelperCompiler, forceinline=True, **_FLAGS)(function)
    return function


@functools.cache
def _cache_folder(home: Path) -> str:
    """Name the cache of the kernels in the folder `home` after all the source that they may call.

    Numba's own key misses edits to a callee in another file.
    """
    package = Path(__file__).parent.parent
    folders = {home, package / "kernels", package / "nn"}
    digest = hashlib.sha256(numba.__version__.encode())
    for source in sorted(path for folder in folders for path in folder.glob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("plainprop")
    return str(Path(root, digest.hexdigest()[:16]))


def _tune_cache(cache: Any, name: str) -> None:
    """Make a kernel's cache quick to load, and safe for two first runs at once."""
    # Numba numbers the files, so two processes could file different signatures under one name.
    cache._cache_file._data_name = lambda _: f"{name}.{uuid.uuid4().hex}.nbc"
    load = cache._load_overload  # the public method first imports all of Numba, in 0.5 s

    def load_overload(signature: Any, target_context: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # unreadable: compile anew
            return load(signature, target_context)

    cache.load_overload = load_overload


class _HelperLibrary(codegen.JITCodeLibrary):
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


class _HelperCompiler(compiler.Compiler):
    """Numba's pipeline, compiling into a `_HelperLibrary`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        with suppress(AttributeError):
            self.state.library = _HelperLibrary(self.state.targetctx.codegen(), "helper")


def announce_compilation(announce: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `announce` once if anything has to be compiled, rather than loaded, meanwhile."""
    announce_once = functools.cache(announce)

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            announce_once()

        on_end = on_start  # Numba wants both

    return event.install_listener("numba:compile", Listener())
