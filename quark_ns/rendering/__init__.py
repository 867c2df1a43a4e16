"""From source views to a picture: the layered depth map, its renderer, and CUDA graphs."""
