"""Sharing independent jobs among threads, each with its own part of the cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


class ThreadPool:
    """For jobs whose operations are too small to keep every core busy, such as decoding a photo or drawing a crop.

    It has one worker for each of torch's threads, or `max_workers` if that is fewer, and divides those threads among
    them. Keep the pool if it is used often: starting its workers takes a few milliseconds.
    """

    def __init__(self, max_workers: int | None = None) -> None:
        self._threads = torch.get_num_threads()
        self._workers = max(1, min(self._threads, max_workers or self._threads))
        self._executor = ThreadPoolExecutor(self._workers, initializer=self._limit_threads)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in order. If one fails, or the caller is interrupted, jobs that have not begun are dropped."""
        if self._workers == 1:
            yield from map(function, items)
            return
        try:
            yield from self._executor.map(function, items)
        finally:
            torch.set_num_threads(self._threads)  # A new thread starts with the count that any thread set last.

    def _limit_threads(self) -> None:
        torch.get_num_threads()  # Its first call in a thread resets that thread's count.
        torch.set_num_threads(self._threads // self._workers)
