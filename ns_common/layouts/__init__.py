"""From a folder to a Capture, whichever program wrote the folder."""

from ns_common.layouts.loading import LoadedCapture, load_capture
from ns_common.layouts.options import ColmapOptions, LoadOptions

__all__ = ["ColmapOptions", "LoadOptions", "LoadedCapture", "load_capture"]
