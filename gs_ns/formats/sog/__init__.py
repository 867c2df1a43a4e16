"""PlayCanvas's SOG: a zip of meta.json and of lossless WebP images, with a pixel in each for every Gaussian."""

from gs_ns.formats.sog.encoding import META
from gs_ns.formats.sog.reading import read
from gs_ns.formats.sog.writing import write

__all__ = ["META", "read", "write"]
