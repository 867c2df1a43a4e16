"""The viewer's ways to look inside a prediction."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.viewer.viewer_elements import ViewerText
from torch import Tensor
from viser import ViserServer

from quark_ns.rendering.ldm import LayeredDepthMap
from quark_ns.sources.source_views import SourceViews

_SIDE = 3
"""The tiles along each side of the contact sheet, which then holds the picture and its 8 sources."""


class Readout(ViewerText):
    """A text field that each frame fills in. Writing to a plain `ViewerText` would ask for another frame, endlessly."""

    def install(self, viser_server: ViserServer) -> None:
        self._create_gui_handle(viser_server)


def single_layer(ldm: LayeredDepthMap, layer: int) -> LayeredDepthMap:
    """The LDM with every other layer transparent."""
    return ldm.masked((torch.arange(len(ldm.alpha_logits), device=ldm.alpha_logits.device) == layer)[:, None, None])


def contact_sheet(sources: SourceViews, picture: Float[Tensor, "height width 3"]) -> Float[Tensor, "height width 3"]:
    """The picture in the middle, with its sources round it."""
    height, width, _ = picture.shape
    tiles = [photo[..., :3] / 255 for photo in sources.images(-(-width // _SIDE))]
    tiles += [torch.zeros_like(picture)] * (_SIDE * _SIDE - 1 - len(tiles))
    tiles.insert(_SIDE * _SIDE // 2, picture)
    size = -(-height // _SIDE), -(-width // _SIDE)
    small = torch.cat([F.interpolate(tile.permute(2, 0, 1)[None], size, mode="area") for tile in tiles])
    sheet = small.view(_SIDE, _SIDE, 3, *size).permute(0, 3, 1, 4, 2).reshape(_SIDE * size[0], _SIDE * size[1], 3)
    return sheet[:height, :width]
