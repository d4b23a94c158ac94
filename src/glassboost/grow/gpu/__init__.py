"""The back end for CUDA and OpenCL. Both run the same kernels from the same host code."""
