/* Says which GPU the other programs would use. Its exit status is 0 for a real one,
 * SIMULATED_STATUS for the simulated one, and 1 for none. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/sim/sim.h"

enum {
    SIMULATED_STATUS = 3
};

int main(void)
{
    char name[128];
    int version = 0;
    CUdevice device;
    CUresult result = cuInit(0);
    result = result != CUDA_SUCCESS ? result : cuDriverGetVersion(&version);
    result = result != CUDA_SUCCESS ? result : cuDeviceGet(&device, 0);
    result = result != CUDA_SUCCESS ? result : cuDeviceGetName(name, sizeof name, device);
    if (result != CUDA_SUCCESS) {
        const char *error = NULL;
        cuGetErrorName(result, &error);
        printf("the driver says %s\n", error != NULL ? error : "an unknown error");
        return EXIT_FAILURE;
    }
    printf("%s, with a driver for CUDA %d.%d\n", name, version / 1000, version % 1000 / 10);
    return sim_is_present() ? SIMULATED_STATUS : EXIT_SUCCESS;
}
