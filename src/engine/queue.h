/* A communicator's queue of collectives. They start and end in the order of their calls, and their
 * waves overlap. The engine's lock is held in all of these. */
#ifndef SHC_ENGINE_QUEUE_H
#define SHC_ENGINE_QUEUE_H

#include "engine/lane.h"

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

static inline void shc_queue_keep_spare(shc_queue *queue, shc_request *request)
{
    request->next = queue->spares;
    queue->spares = request;
}

/* Starts and runs waves until each is blocked. Sets *moved if any step ran. */
shc_status shc_queue_advance(shc_comm *comm, bool *moved);

/* Sends the newest request's letters, if it can go the express way and is all that the rank has to
 * do. The lane that it then returns goes to the second call, which may end the request. */
shc_lane *shc_queue_begin_express(shc_comm *comm, const shc_request *request);
void shc_queue_end_express(shc_comm *comm, shc_lane *lane, shc_request *request);

/* Ends every pending request with `status`. Nothing touches their buffers afterwards. */
void shc_queue_fail(shc_comm *comm, shc_status status);

void shc_queue_free(shc_queue *queue);

#endif
