/* When a call on memory that CUDA knows may start, and where its values then lie.
 *
 * It waits for the program's stream. A call on device memory also waits until its host-mates have
 * come to it, since only then is it known whether all of theirs are on device memory too. If so,
 * and IPC works, its values stay on the GPUs. Otherwise they lie where those of a call on host
 * memory do, so such a call never needs to know. The engine's lock is held in all of these. */
#ifndef SHC_ENGINE_GATE_H
#define SHC_ENGINE_GATE_H

#include "engine/call.h"
#include "memory/gpu.h"

/* A request's part. */
typedef struct shc_gate {
    bool is_open;
    bool uses_gpu;     /* its work is done there */
    bool stays_on_gpu; /* known once it is open */
    bool is_announced;
    shc_mark *ready;  /* in the program's stream */
    int awaited_mate; /* or -1 */
} shc_gate;

/* Finds what memory the request's buffers are in, and marks its place in the program's stream. */
shc_status shc_gate_prepare(shc_request *request, const shc_call *call);

/* For the oldest request that has not started. It never blocks. */
shc_status shc_gate_try(shc_request *request, bool *moved);

#endif
