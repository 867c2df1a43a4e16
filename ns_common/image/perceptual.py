"""LPIPS on VGG16, as in both papers' tables."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from ns_common.image.metrics import Image, PixelMask, masked

_BACKBONE = "timm/vgg16.tv_in1k"
_SMALLEST_SIDE = 16

Lpips = Callable[[Image, Image, PixelMask], Tensor]


@cache
def load_lpips(device: torch.device) -> Lpips | None:
    """LPIPS, or None, with a message, if its backbone is neither cached nor within reach."""
    import lpips
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    try:
        path = hf_hub_download(_BACKBONE, "model.safetensors")
    except OSError as error:
        print(f"LPIPS is left out until its backbone, {_BACKBONE}, can be downloaded ({type(error).__name__}).")
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torchvision")  # lpips passes an argument that it deprecates.
        network = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    with safe_open(path, "pt") as file:
        # lpips cuts VGG's `features` into slices, whose layers keep their numbers.
        weights = {name: file.get_tensor("features." + name.partition(".")[2]) for name in network.net.state_dict()}
    network.net.load_state_dict(weights)
    network.requires_grad_(False).to(device, memory_format=torch.channels_last)

    def distance(image: Image, target: Image, mask: PixelMask) -> Tensor:
        padding = 0, max(0, _SMALLEST_SIDE - image.shape[2]), 0, max(0, _SMALLEST_SIDE - image.shape[1])
        pair = [torch.nn.functional.pad(masked(one, mask), padding)[None] for one in (image, target)]
        return network(*(one.contiguous(memory_format=torch.channels_last) for one in pair), normalize=True).mean()

    return distance
