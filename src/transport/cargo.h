/* The device memory that UCX or MPI has on its way. They call CUDA in the thread's current context,
 * and any call of theirs may move any transfer. The engine keeps the GPU for as long as there is
 * one. */
#ifndef SHC_TRANSPORT_CARGO_H
#define SHC_TRANSPORT_CARGO_H

#include "memory/gpu.h"

/* Starts as all zeros. */
typedef struct shc_cargo {
    size_t transfers;
    shc_gpu *gpu;  /* theirs, or NULL if there are none */
    void *context; /* of the first ever: the `carrier` has made streams and events there */
} shc_cargo;

/* Counts a transfer, and enters its context, which the caller then leaves. Another context than the
 * first is refused. */
SHC_PRIVATE shc_status shc_cargo_add(shc_cargo *cargo, shc_gpu *gpu, const char *carrier);

/* Once the carrier has let go of it. */
static inline void shc_cargo_remove(shc_cargo *cargo)
{
    cargo->gpu = --cargo->transfers > 0 ? cargo->gpu : NULL;
}

/* Go round the carrier's calls. The first returns what the second takes. If the context has broken,
 * the calls are made without it, since the other ranks must still be told. */
SHC_PRIVATE shc_gpu *shc_cargo_enter(const shc_cargo *cargo);
SHC_PRIVATE void shc_cargo_leave(shc_gpu *entered);

#endif
