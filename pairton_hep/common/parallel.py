"""Threads, without taking more cores than the process was given."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import TypeVar

import loky

T = TypeVar("T")
R = TypeVar("R")

_BATCH_SYSTEM_LIMITS = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS")
_abandoned = ContextVar[threading.Event | None]("abandoned", default=None)


def available_cores() -> int:
    """The cores allowed by affinity, by a container's quota and by the batch system.

    A worker of a process pool or of Dask gets one: its siblings have the others.
    """
    dask = sys.modules.get("distributed.worker")
    if multiprocessing.parent_process() or (dask and hasattr(dask.thread_state, "execution_state")):
        return 1
    limits = [int(v) for name in _BATCH_SYSTEM_LIMITS if (v := os.environ.get(name, "")).isdigit()]
    return max(1, min([loky.cpu_count(), *limits]))


def stop_if_abandoned() -> None:
    """Within a function that `ordered_map` runs: give up if nobody will take the result."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    initializer: Callable[[], None] = lambda: None,
    cancel: Callable[[], None] = lambda: None,
) -> Iterator[R]:
    """`map` on threads. It runs only a little ahead of its consumer, so memory stays bounded.

    If the consumer stops early, the work that is under way ends at its next `stop_if_abandoned`,
    or by `cancel`.
    """
    abandoned = threading.Event()

    def start_thread() -> None:
        _abandoned.set(abandoned)
        initializer()

    pool = ThreadPoolExecutor(threads, initializer=start_thread)
    pending: deque[Future[R]] = deque()

    def next_result() -> R:
        wait([pending[0]])
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield next_result()
        while pending:
            yield next_result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
        while not all(future.done() for future in pending):
            cancel()
            wait(pending, timeout=0.1)
        pool.shutdown()
