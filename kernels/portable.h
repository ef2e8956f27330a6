/* What a header needs in order to compile both as C and as CUDA, and arithmetic that both use. */
#ifndef SLUICE_KERNELS_PORTABLE_H
#define SLUICE_KERNELS_PORTABLE_H

#ifdef __CUDACC__
#define PORTABLE_FN static inline __host__ __device__
#else
#define PORTABLE_FN static inline
#endif

PORTABLE_FN int divide_up(int count, int size) {
    return (count + size - 1) / size;
}

#endif
