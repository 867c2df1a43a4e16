"""LPIPS on VGG16, as both papers' tables report it."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_common.image.metrics import Image, PixelMask, masked

_BACKBONE = "timm/vgg16.tv_in1k"
"""This repository on the Hugging Face Hub holds torchvision's ImageNet weights, which LPIPS was calibrated on."""
_SMALLEST_SIDE = 16
"""VGG halves an image four times, so one with a side of fewer pixels than this is padded."""

Lpips = Callable[[Image, Image, PixelMask], Tensor]


@cache
def load_lpips(device: torch.device) -> Lpips | None:
    """Gives the LPIPS function, or None, with a message, if its backbone is neither cached nor within reach.

    With a mask, each layer's distances are averaged over the pixels that count, as PSNR's and SSIM's are.
    """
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
        padded = (F.pad(masked(one, mask), padding)[None] for one in (image, target))
        pair = [one.contiguous(memory_format=torch.channels_last) for one in padded]
        if mask is None:
            return network(*pair, normalize=True).mean()
        # lpips's own forward pass can only average over every pixel, so its steps are taken here one by one.
        features = (network.net(network.scaling_layer(2 * one - 1)) for one in pair)
        weights, total = F.pad(mask.to(image), padding)[None, None], image.new_zeros(())
        for level, (linear, ours, theirs) in enumerate(zip(network.lins, *features, strict=True)):
            weights = F.avg_pool2d(weights, 2) if level else weights  # Each level begins with one of VGG's poolings.
            distances = linear((lpips.normalize_tensor(ours) - lpips.normalize_tensor(theirs)).square())
            total = total + (distances * weights).sum() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
        return total

    return distance
