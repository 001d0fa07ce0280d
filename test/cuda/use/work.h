/* A collective and a training step on device memory. Between filling and checking, neither touches
 * the host or waits for a stream, so whatever does is the library's doing. Both return the
 * library's errors. */
#ifndef SHC_TEST_CUDA_WORK_H
#define SHC_TEST_CUDA_WORK_H

#include "cuda/use/program.h"
#include "shardcoll_model.h"

/* ---- A collective of floats ---- */

typedef enum call_kind {
    CALL_REDUCE_SCATTER,
    CALL_ALL_GATHER,
    CALL_ALL_REDUCE,
    CALL_BROADCAST, /* of rank 0's `recv` */
    CALL_KINDS
} call_kind;

typedef struct device_call {
    const test_rank *self;
    CUstream stream;
    call_kind kind;
    size_t count; /* for each rank */
    /* Each has room for a block of every rank, so any kind can use them. */
    float *send;
    float *recv;
    uint64_t seed; /* of what they were last filled with */
} device_call;

/* A reduce-scatter, filled. */
device_call call_create(const test_rank *self, CUstream stream, size_t count);
void call_free(device_call *call);
size_t call_bytes(const device_call *call); /* of each buffer */

/* With other values each time. */
void call_fill(device_call *call);

/* It blocks if `request` is NULL. */
shc_status call_make(const device_call *call, shc_comm *comm, shc_request **request);
void call_check(const device_call *call);

/* Those three. */
void call_run(device_call *call, shc_comm *comm);

/* ---- A model whose optimizer replaces each parameter with the sum of its gradients ---- */

enum {
    NET_GROUPS = 3,
    NET_ELEMENTS = 20011 /* of each group's one parameter, which has the group's number */
};

typedef struct device_net {
    const test_rank *self;
    CUstream stream;
    shc_model *model;
    float *gradients; /* what this rank submits, for all groups */
    float *seen;      /* what it has read */
    uint64_t seed;
} device_net;

/* Filled, and with no model yet. */
device_net net_create(const test_rank *self, CUstream stream);
void net_fill(device_net *net);

/* Declares and commits `model`, which the caller destroys even after an error. */
shc_status net_commit(device_net *net, shc_comm *comm, shc_memory_kind memory, int stage);

/* The parts of a step, and all of them. */
shc_status net_write_gradient(const device_net *net, int group);
shc_status net_update(const device_net *net);
shc_status net_read(const device_net *net);
shc_status net_step(const device_net *net);
void net_check(const device_net *net);

/* Fills, steps and checks. */
void net_run(device_net *net);

#endif
