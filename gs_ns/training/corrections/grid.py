"""What a bilateral grid holds, for the CPU kernel that slices it and for that kernel's PyTorch twin."""

from collections.abc import Callable

from jaxtyping import Float
from torch import Tensor

from ns_common.image.metrics import Image

AFFINE = 12
"""The numbers in an affine colour map, which is a 3×4 matrix."""
LUMA = 0.299, 0.587, 0.114
"""The BT.601 weights of red, green and blue in the brightness that picks a grid's level."""

Grid = Float[Tensor, "down across levels 12"]
"""What each cell adds to red, green and blue, for each unit of red, green, blue and 1."""
Backward = Callable[[Image], tuple[Image, Tensor]]
"""Takes the gradient of a corrected image, and returns those of the original image and of the correction."""
