"""Threads for array work, executors for refits, and a progress bar for whatever runs long."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import cloudpickle
from threadpoolctl import ThreadpoolController

from .errors import ReliabilityWarning, warn

_PATIENCE = 2.0  # seconds of work before a progress bar appears
_WORKER_PATIENCE = 30.0  # seconds for which a cluster may have no worker, as while one restarts
_limiting = threading.Lock()
_cores: ContextVar[int | None] = ContextVar("cores", default=None)
_bars: ContextVar[bool] = ContextVar("bars", default=True)


def cores() -> int:
    """The number of threads to use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _cores.get() or usable or 1


@contextmanager
def settings(threads: int | None = None, progressbar: bool = True) -> Iterator[None]:
    """Set the number of threads, and silence progress bars, for all work inside."""
    tokens = _cores.set(threads or _cores.get()), _bars.set(progressbar and _bars.get())
    try:
        yield
    finally:
        _cores.reset(tokens[0])
        _bars.reset(tokens[1])


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which BLAS starts no threads of its own to compete with ours.

    The limit is the whole process's, so one caller at a time sets it and puts it back. A second
    would take the first one's limit for the user's setting, and restore that.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting.release()


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done. Work inside shows no bar of its own."""
    wanted, began = _bars.get(), time.monotonic()
    bar: Any = None

    def report(done: int) -> None:
        nonlocal bar
        if bar is None and wanted and time.monotonic() - began > _PATIENCE:
            from tqdm import tqdm

            bar = tqdm(desc=label, total=total, initial=done, leave=False, mininterval=1)
        if bar is not None:
            bar.update(done - bar.n)

    try:
        with settings(progressbar=False):
            yield report
    finally:
        if bar is not None:
            bar.close()


def in_threads[T, R](function: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """Map over items on threads. NumPy releases the GIL, and the order of results is fixed."""
    if len(items) == 1:
        with one_blas_thread():
            return [function(items[0])]

    def alone(item: T) -> R:
        with settings(1, progressbar=False):
            return function(item)

    results: list[R] = []
    with one_blas_thread(), progress(label, len(items)) as report:
        pool = ThreadPoolExecutor(cores()) if cores() > 1 else None
        try:
            for result in pool.map(alone, items) if pool else map(function, items):
                results.append(result)
                report(len(results))
        finally:
            if pool:
                pool.shutdown(cancel_futures=True)
    return results


def slices(total: int, size: float) -> list[slice]:
    """Cut ``range(total)`` into equal pieces of at most ``size``."""
    pieces = max(1, -(-total // max(1, int(size))))
    return [slice(total * i // pieces, total * (i + 1) // pieces) for i in range(pieces)]


def _run_pickled(function: bytes, item: bytes) -> Any:
    with settings(progressbar=False):
        return cloudpickle.loads(function)(cloudpickle.loads(item))


class _NoWorkers(RuntimeError):
    """A Dask cluster has been without workers for too long."""


def _result(future: Any, executor: Any) -> Any:
    """Wait for a task. Dask would wait for ever for a worker to join an empty cluster."""
    client = getattr(executor, "_client", executor)
    if not hasattr(client, "nthreads"):
        return future.result()
    last_seen = time.monotonic()
    while not future.done():
        if client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > _WORKER_PATIENCE:
            raise _NoWorkers(f"the cluster had no worker for {_WORKER_PATIENCE:g} seconds")
        with suppress(TimeoutError):
            return future.result(timeout=0.5)
    return future.result()


def on_executor[T, R](
    function: Callable[[T], R], items: Sequence[T], executor: Any, label: str
) -> list[R]:
    """Map over items on a ``concurrent.futures`` executor or Dask client, or here if it is None.

    A task that the executor loses runs here, so a dead worker costs time and nothing else.
    """
    futures = []
    lost: BaseException | None = None
    if executor is not None:
        pickled = cloudpickle.dumps(function)
        try:
            for item in items:
                futures.append(executor.submit(_run_pickled, pickled, cloudpickle.dumps(item)))
        except RuntimeError as error:
            lost = error
    results: list[R] = []
    try:
        with progress(label, len(items)) as report:
            for position, item in enumerate(items):
                if position < len(futures) and not isinstance(lost, _NoWorkers):
                    try:
                        results.append(_result(futures[position], executor))
                    except (Exception, CancelledError) as error:
                        lost = error
                if len(results) == position:
                    results.append(function(item))
                report(position + 1)
    finally:
        for future in futures:
            if not future.done():
                future.cancel()
    if lost is not None:
        warn(f"The executor lost work ({lost!r}), which ran in this process.", ReliabilityWarning)
    return results
