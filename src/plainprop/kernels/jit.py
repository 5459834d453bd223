"""Compile flags and the disk cache, in one place."""

import functools
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import caching, codegen, compiler, event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would delete the NaN checks that find gaps and divergence.
FAST_MATH = ("contract", "nsz", "arcp", "afn")
# Kernels allocate nothing, so they can do without reference counts, which are atomic and slow.
_FLAGS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


@functools.cache
def _cache_folder(home: Path) -> str:
    """Name the cache for kernels in the folder `home` after all the source that they may call.

    Numba's own key misses edits to a callee in another file.
    """
    package = Path(__file__).parent.parent
    folders = {home, package / "kernels", package / "nn"}
    digest = hashlib.sha256(numba.__version__.encode())
    for source in sorted(path for folder in folders for path in folder.glob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("plainprop")
    return str(Path(root, digest.hexdigest()[:16]))


class _QuickCache(caching.FunctionCache):
    """Loads a kernel without first importing all that Numba could compile, which takes 0.5 s."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # unreadable: compile anew
            return self._load_overload(signature, target_context)


def kernel(function: Function) -> Function:
    """A loop that Python calls: compiled on first use, cached on disk, run without the GIL.

    Call each kernel with one set of types only. Two first runs at once could otherwise file
    different versions under one name in the cache.
    """
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_FLAGS)(function)
    folder = _cache_folder(Path(function.__code__.co_filename).parent)
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    try:
        with suppress(RuntimeError):  # no folder can be written: compile in every run
            compiled._cache = _QuickCache(function)
    finally:
        numba.config.CACHE_DIR = before
    return compiled


class _PartLibrary(codegen.JITCodeLibrary):
    """Code that is only ever linked into a kernel, and optimised there.

    Numba would optimise a part and make machine code of it, and again for each caller above it.
    That is half the time of a first run. Should this hook be renamed, only that time is lost.
    """

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the callers
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _PartCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _PartLibrary(target.codegen(), "part"), *others)


def part(function: Function) -> Function:
    """A function that kernels call."""
    register_jitable(pipeline_class=_PartCompiler, forceinline=False, **_FLAGS)(function)
    return function


def inlined(function: Function) -> Function:
    """A small function that kernels call in their inner loops."""
    register_jitable(pipeline_class=_PartCompiler, forceinline=True, **_FLAGS)(function)
    return function


class _FirstCompilation(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self._pending = [announce]

    def on_start(self, _: event.Event) -> None:
        while self._pending:
            self._pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def announcing(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once if anything has to be compiled, rather than loaded, meanwhile."""
    with event.install_listener("numba:compile", _FirstCompilation(announce)):
        yield
