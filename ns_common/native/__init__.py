"""The machine: its device, memory, threads and compilers, and the means to write CPU kernels in Numba."""
