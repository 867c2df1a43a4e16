"""Adam's constants, which its CPU kernel and its PyTorch twin share."""

BETA1 = 0.9
"""The share of the first moment that a step keeps. It is PyTorch's default, which the paper uses."""
BETA2 = 0.999
"""The share of the second moment that a step keeps."""
EPSILON = 1e-15
"""The authors' value. The usual 1e-8 would swamp the gradient of a small Gaussian."""
LARGEST_GRADIENT = 1e18
"""A larger gradient, or NaN, counts as zero, since its square would not be finite in float32."""
