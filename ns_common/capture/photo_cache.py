"""Keeping decoded photos within a budget of memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import ClassVar
from weakref import WeakSet

from ns_common.capture.photo import Photo


class PhotoCache:
    """Holds up to `budget` bytes of photos, and drops the least recently used. Threads may share it."""

    _filling: ClassVar[WeakSet["PhotoCache"]] = WeakSet()
    """These caches have more photos to read than they can hold."""

    def __init__(self, budget: float) -> None:
        self.budget, self._held, self._lock = budget, 0, Lock()
        self._photos: OrderedDict[Hashable, Photo] = OrderedDict()

    def will_fill(self) -> None:
        """Declares that the whole budget will be used, so that `bytes_to_come` sets it aside."""
        self._filling.add(self)

    @classmethod
    def bytes_to_come(cls) -> int:
        """Gives the memory that this process's caches have not taken yet, but are sure to."""
        return round(sum(cache.budget - cache._held for cache in cls._filling))

    def get(self, key: Hashable, read: Callable[[], Photo]) -> Photo:
        """Gives the photo that is held under `key`, or else the one that `read` makes."""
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
