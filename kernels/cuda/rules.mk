# The CUDA backend.
CUDA_OBJECTS := $(call objects,kernels/cuda/absent.c)
