"""The viewer's ways to look inside a prediction."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.viewer_elements import ViewerText
from torch import Tensor
from viser import ViserServer

from quark_ns.rendering.ldm import LayeredDepthMap
from quark_ns.sources.frustum import Frustum
from quark_ns.sources.source_views import SourceViews

_SIDE = 3
_MIDDLE = 4


class Readout(ViewerText):
    """A field that a frame fills in. Writing to a plain one asks for another frame, without end."""

    def install(self, viser_server: ViserServer) -> None:
        self._create_gui_handle(viser_server)


def single_layer(ldm: LayeredDepthMap, layer: int) -> LayeredDepthMap:
    return ldm.only((torch.arange(len(ldm.alpha_logits), device=ldm.alpha_logits.device) == layer)[:, None, None])


def cropped(ldm: LayeredDepthMap, frustum: Frustum, box: OrientedBox) -> LayeredDepthMap:
    depths = frustum.depth(ldm.positions(ldm.depth_logits.shape[1:]))
    camera = frustum.camera.resized(depths.shape[2], depths.shape[1])
    points = depths.new_tensor(camera.centre) + depths[..., None] * depths.new_tensor(
        camera.rays(camera.pixel_centres())
    )
    return ldm.only(box.within(points.view(-1, 3)).view_as(depths))


def contact_sheet(sources: SourceViews, picture: Float[Tensor, "height width 3"]) -> Float[Tensor, "height width 3"]:
    """The picture in the middle, with its sources round it."""
    height, width, _ = picture.shape
    tiles = [photo[..., :3] / 255 for photo in sources.for_matching(-(-width // _SIDE))]
    tiles += [torch.zeros_like(picture)] * (_SIDE * _SIDE - 1 - len(tiles))
    tiles.insert(_MIDDLE, picture)
    size = -(-height // _SIDE), -(-width // _SIDE)
    small = torch.cat([F.interpolate(tile.permute(2, 0, 1)[None], size, mode="area") for tile in tiles])
    sheet = small.view(_SIDE, _SIDE, 3, *size).permute(0, 3, 1, 4, 2).reshape(_SIDE * size[0], _SIDE * size[1], 3)
    return sheet[:height, :width]
