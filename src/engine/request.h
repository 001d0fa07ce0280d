/* Requests, and a communicator's queue of its collectives. Those start and end in the order of
 * their calls, and their waves overlap. The engine's lock is held in all of these. */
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

typedef struct shc_queue {
    shc_request *oldest;
    shc_request *newest;
    shc_request *starting; /* the oldest that has waves to start */
    shc_request *spares;
    shc_request *made;
    shc_extents extents;
    uint64_t calls;
    uint64_t digest; /* of the newest call */
    uint64_t waves;
} shc_queue;

/* Checks a call and queues it. If that fails, nothing has changed. */
shc_status shc_request_post(shc_comm *comm, const shc_call *call, shc_request **result);

/* Finds the plan and the program for its blocks. */
shc_status shc_request_plan(shc_request *request);

/* Takes back a request that is done, and returns its status with the error text set. */
shc_status shc_request_finish(shc_request **handle);

/* Drives the engine until the request is done, and finishes it. */
shc_status shc_request_wait(shc_request **request);

/* Drives the engine until the request is done, but for no longer than that. With 0 it makes one
 * pass. */
void shc_request_wait_for(shc_request *request, uint64_t timeout_ns);

/* Starts and runs waves until each is blocked. Sets *moved if any step ran. */
shc_status shc_queue_advance(shc_comm *comm, bool *moved);

/* Ends every pending request with `status`. Nothing touches their buffers afterwards. */
void shc_queue_fail(shc_comm *comm, shc_status status);

void shc_queue_free(shc_queue *queue);

#endif
