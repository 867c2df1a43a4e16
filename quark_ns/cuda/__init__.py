"""The native kernels, built for the GPU and for the host from one source."""
