"""Keeping decoded photos within a budget of memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import ClassVar
from weakref import WeakSet

from ns_common.capture.photo import Photo


class PhotoCache:
    """The photo that has gone unused the longest makes room."""

    _filling: ClassVar[WeakSet["PhotoCache"]] = WeakSet()

    def __init__(self, budget: float) -> None:
        self.budget, self._held, self._lock = budget, 0, Lock()
        self._photos: OrderedDict[Hashable, Photo] = OrderedDict()

    def will_fill(self) -> None:
        self._filling.add(self)

    @classmethod
    def bytes_to_come(cls) -> int:
        """What this process's caches are sure to take yet."""
        return round(sum(cache.budget - cache._held for cache in cls._filling))

    def get(self, key: Hashable, read: Callable[[], Photo]) -> Photo:
        with self._lock:
            if key in self._photos:
                self._photos.move_to_end(key)
                return self._photos[key]
        photo = read()
        with self._lock:
            if self._photos.setdefault(key, photo) is photo:
                self._held += photo.bytes
            while self._held > self.budget and self._photos:
                self._held -= self._photos.popitem(last=False)[1].bytes
        return photo
