/* What the scenarios share. Each is a plain NCCL program, and knows nothing of shardcoll. */
#ifndef SHC_TEST_NCCL_JOB_H
#define SHC_TEST_NCCL_JOB_H

#include <cuda.h>
#include <nccl.h>
#include <stdlib.h>

#include "support/events.h"

typedef struct scenario {
    const char *name;
    void (*play)(void);
} scenario;

#define SCENARIO(name) \
    {                  \
#name, name    \
    }

/* Each ends with an empty one. */
extern const scenario faulty_scenarios[];
extern const scenario correct_scenarios[];

extern CUstream stream;

#define MUST(call) must(#call, call)
void must(const char *call, ncclResult_t code);

/* Rank 0 makes it, and it travels in a file of that name. */
ncclUniqueId share_id(const char *name);

/* Of all ranks. The name is NCCL's too. */
ncclComm_t create(const char *name);
ncclComm_t create_non_blocking(const char *name);

/* Polls until NCCL is done with a non-blocking call. */
void await_nccl(ncclComm_t comm);

/* A sum of a few floats. */
void reduce_gradients(ncclComm_t comm, CUstream on);

/* Waits for the stream, and destroys the communicator. */
void finish(ncclComm_t comm);

/* Until the plugin has said that every rank watches that many communicators. */
void await_watching(int comms);

/* The program, with the arguments FOLDER NAME:NUMBER RANK RANKS. */
__attribute__((visibility("default"))) int play(int argc, char **argv);

#endif
