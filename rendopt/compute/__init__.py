"""Runs kernels that are written once, in plain Python, on CPU threads and on CUDA."""
