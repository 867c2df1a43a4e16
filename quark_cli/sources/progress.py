"""The progress bars of an export."""

from functools import partial

from rich.progress import track

drawing_depths = partial(track, description="Drawing depths")
polishing = partial(track, description="Polishing")
