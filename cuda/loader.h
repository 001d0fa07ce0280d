/* Notices when the program has loaded the CUDA driver. It needs no header of CUDA's. */
#ifndef SHC_CUDA_LOADER_H
#define SHC_CUDA_LOADER_H

/* A handle for dlsym() that is never closed, or NULL. */
void *shc_cuda_library(void);

#endif
