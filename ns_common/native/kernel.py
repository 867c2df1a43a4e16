"""Compiling kernels, caching them on disk, and running them on every core."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core import caching

from ns_common.native.simd import intrinsic
from ns_common.native.toolchain import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# OpenMP is torch's pool too. A second pool would fight it for the cores.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""Numba's options for code that only kernels call: no checks for division by zero, reference counts or wrappers."""


def inline(function: Function) -> Function:
    """Compiles a function into the kernels that call it. It may not allocate, since its arrays are not counted."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def parallel(body: Callable[..., None]) -> Callable[..., None]:
    """Turns `body(job, *args)` into `kernel(jobs, *args)`, which runs jobs 0 to `jobs - 1` on all threads.

    Jobs run in any order. Each must write memory of its own, so that results never depend on the threads.
    """
    run = numba.njit(**_OPTIONS)(body)

    def launch(threads: int, jobs: int, counter: np.ndarray, args: tuple[Any, ...]) -> None:
        for _ in numba.prange(threads):
            job = _claim(counter)
            while job < jobs:
                run(job, *args)
                job = _claim(counter)

    launch.__qualname__ = f"{body.__module__}.{body.__name__}"

    @cache
    def compiled() -> Any:
        dispatcher: Any = numba.njit(parallel=True, nogil=True)(launch)
        dispatcher._cache = _SourceCache(launch, Path(inspect.getfile(body)).parent)
        return dispatcher

    def kernel(jobs: int, *args: Any) -> None:
        allowed = torch.get_num_threads()
        threads = min(allowed, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        numba.set_num_threads(threads)
        if torch.get_num_threads() != allowed:  # Numba's first call gives OpenMP every core.
            torch.set_num_threads(allowed)
        compiled()(threads, jobs, np.zeros(1, np.int64), args)

    return kernel


def jobs_for(count: int, per_job: int) -> int:
    """Returns the number of jobs that cover `count` items."""
    return -(-count // per_job)


@intrinsic
def _claim(_: Any, counter: Any) -> Any:
    """Takes the next job's number from a counter that the threads share, by an atomic addition."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(numba.int64, 1), "monotonic")

    return numba.int64(counter), codegen


class _CacheFolderLocator(caching.InTreeCacheLocator):
    """Keeps a kernel in our cache folder. Numba's own last resort is the home, and it fails if that is read-only."""

    def __init__(self, function: Callable[..., None], source: str) -> None:
        super().__init__(function, source)
        self._cache_path = str(cache_folder() / "numba" / self.get_suitable_cache_subpath(source))


class _CacheFiles(caching.CompileResultCacheImpl):
    """Stores kernels in the first of these that can be written: NUMBA_CACHE_DIR, __pycache__, our cache folder."""

    _locator_classes: Any = caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, _CacheFolderLocator


class _SourceCache(caching.FunctionCache):
    """A cache of kernels that is keyed by all the source files beside a kernel's own, and by those of this package.

    Numba watches only a function's own file, so an edit to what it inlines would leave stale code.
    """

    _impl_class = _CacheFiles

    def __init__(self, function: Callable[..., None], folder: Path) -> None:
        super().__init__(function)
        self._sources = _digest(folder), _digest(folder.parent), _digest(Path(__file__).parent)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple(), self._sources

    def load_overload(self, signature: Any, context: Any) -> Any:
        overload = super().load_overload(signature, context)
        if overload is None:
            _announce()
        return overload

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # On a full disk the kernel still runs, and is compiled again next time.
            super().save_overload(signature, compiled)


@cache
def _digest(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()


@cache
def _announce() -> None:
    """Tells the user, once, why this run starts slowly."""
    print("Compiling the CPU kernels. Later runs reuse them.", flush=True)
