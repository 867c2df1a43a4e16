"""`make gpu-check`: the CUDA paths beside the CPU's, and their speed. Nothing here imports nerfstudio."""
