"""The means to write vectorised, threaded CPU kernels in Numba."""
