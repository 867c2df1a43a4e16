"""What `make gpu-check` runs on a GPU, and the tests rehearse on the CPU. It needs neither nerfstudio nor pytest."""
