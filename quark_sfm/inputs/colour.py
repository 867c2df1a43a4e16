"""Converting a decoded frame to sRGB with FFmpeg's scale filter. Colour spaces are named by H.273's code points."""

from functools import lru_cache
from threading import Lock

import av
from av.filter import Graph
from PIL import Image

_UNSPECIFIED = 2
"""The code point of a matrix, a transfer function or primaries that a file does not state."""
_BT709 = 1
"""The code point of BT.709's matrix and of its primaries, which are sRGB's."""
_BT601 = 6
"""The code point of the matrix of standard-definition video."""
_BT2020 = 9
"""The code point of BT.2020's matrix and of its primaries, which HDR video uses."""
_SRGB_TRANSFER = 13
"""The code point of sRGB's transfer function."""
_HDR_TRANSFERS = 16, 18
"""The code points of PQ and HLG."""
_KNOWN_PRIMARIES = 4, 5, 6, 7, 8, 9, 11, 12, 22
"""The code points of the RGB primaries other than sRGB's. Display P3 is 12."""
_MIN_HD_SIDE = 720
"""In pixels, on the shorter side. Players take an untagged video of this size for BT.709, and a smaller for BT.601."""
_CACHED_GRAPHS = 4
"""A graph that maps colours takes seconds to build its look-up table, so those of the last few cameras are kept."""

_graph_lock = Lock()


def needs_colour_mapping(primaries: int, transfer: int) -> bool:
    """Whether the RGB values differ from sRGB's. SDR transfer functions count as sRGB's, as they do in browsers."""
    return transfer in _HDR_TRANSFERS or primaries in _KNOWN_PRIMARIES


def to_srgb(frame: av.VideoFrame, size: tuple[int, int]) -> Image.Image:
    """Returns the frame in 8-bit sRGB, resized to `size`.

    HDR's reference white, 203 nits, becomes sRGB's white. Brighter highlights clip, as they do in an SDR recording.
    """
    hdr = frame.color_trc in _HDR_TRANSFERS
    if frame.colorspace == _UNSPECIFIED and not frame.format.is_rgb:
        frame.colorspace = _BT2020 if hdr else _BT709 if min(frame.width, frame.height) >= _MIN_HD_SIDE else _BT601
    if frame.color_primaries not in (_BT709, *_KNOWN_PRIMARIES):
        frame.color_primaries = _BT2020 if hdr else _BT709
    if not hdr:
        frame.color_trc = _SRGB_TRANSFER
    source = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )
    with _graph_lock:
        graph = _graph(source, size, needs_colour_mapping(frame.color_primaries, frame.color_trc))
        graph.vpush(frame)
        return graph.vpull().to_image()


@lru_cache(_CACHED_GRAPHS)
def _graph(source: str, size: tuple[int, int], map_colours: bool) -> Graph:
    """Returns the filter graph for frames whose size and pixel format are as `source` says."""
    filters = [("buffer", source), ("scale", f"{size[0]}:{size[1]}:flags=bicubic+accurate_rnd+full_chroma_int")]
    if map_colours:
        # This is a step of its own, from RGB. Straight from YCbCr, the filter gets saturated colours 10 levels wrong.
        filters += [("format", "rgb48le"), ("scale", f"out_primaries={_BT709}:out_transfer={_SRGB_TRANSFER}")]
    filters += [("format", "rgb24"), ("buffersink", "")]
    graph = Graph()
    graph.link_nodes(*(graph.add(name, arguments) for name, arguments in filters)).configure()
    return graph
