"""Kernel bodies, each written once in the subset of Python that Numba compiles for CPU and CUDA."""
