/* Takes the place of the CUDA backend in a build without the toolkit. */
#include "kernels/backend.h"

struct backend *cuda_backend_open(int device, struct error *error) {
    (void)device;
    error_set(error, "this build has no CUDA: install the CUDA toolkit (nvcc) and build again");
    return NULL;
}
