/* A request: one call, from its checks to its end. The engine's lock is held in all of these. */
#ifndef SHC_ENGINE_REQUEST_H
#define SHC_ENGINE_REQUEST_H

#include "engine/counts.h"
#include "engine/gate.h"
#include "engine/message/message.h"
#include "engine/program.h"

struct shc_request {
    shc_comm *comm;
    shc_request *next;      /* in the queue, or among the spares */
    shc_request *made_next; /* among all that the communicator has made */

    shc_signature signature;
    uint64_t digest;
    uint64_t number; /* in the record */
    uint64_t site;
    shc_blocks blocks;
    shc_task task;   /* for which the next three were last found; with no dtype if they were not */
    bool is_express; /* as far as its plan goes: see express.h */
    shc_plan plan;
    shc_program *program;
    /* The part of the scale that a host's sum gets before it is rounded, so that a mean which fits
     * in 16 bits does not overflow on the way. A power of two, so it rounds nothing itself. */
    double host_scale;
    bool outgrows_cache;
    shc_gate gate;

    shc_counts *counts;      /* those that it tells, and then those that it is told; or NULL */
    bool lacks_counts;       /* and so may not start */
    shc_request *counts_for; /* the request whose counts this one exchanges, or NULL */

    size_t waves_started;
    size_t waves_ended;
    size_t next_part; /* where the next wave starts */
    size_t next_part_offset;
    bool has_waiter;
    bool done;
    shc_status status;

    shc_message message;
};

/* Checks a call and queues it. If that fails, nothing has changed. */
shc_status shc_request_post(shc_comm *comm, const shc_call *call, shc_request **result);

/* The same, and waits for it. */
shc_status shc_request_run(shc_comm *comm, const shc_call *call);

/* Finds the plan and the program for its blocks. */
shc_status shc_request_plan(shc_request *request);

/* Takes back a request that is done, and returns its status with the error text set. */
shc_status shc_request_finish(shc_request **handle);

/* Drives the engine until the request is done, and finishes it. */
shc_status shc_request_wait(shc_request **request);

/* Drives the engine until the request is done, but for no longer than that. With 0 it makes one
 * pass. */
void shc_request_wait_for(shc_request *request, uint64_t timeout_ns);

#endif
