/* Messages between two ranks. They stand outside the sequence of collectives, and nothing of them
 * is buffered:
 *
 *   1. The sender makes an *offer*, which says what it has. The receiver keeps offers until a
 *      receive with that tag is posted.
 *   2. The receiver takes one of its tracks, and *grants* the offer.
 *   3. The sender takes one of its own, and the waves run.
 *
 * A sender's track thus never waits for a track, and a receiver's only for a sender's. So a few
 * serve any pattern without a deadlock. The engine's lock is held unless it says otherwise. */
#ifndef SHC_ENGINE_MESSAGE_H
#define SHC_ENGINE_MESSAGE_H

#include <sys/queue.h>

#include "engine/call.h"

/* A communicator's messages. */
typedef struct shc_office shc_office;

/* A request's part. */
typedef struct shc_message {
    struct shc_partner *partner; /* NULL in a collective */
    shc_signature call;          /* as reports show it. The request's is the same on both sides. */
    int tag;
    int stage;
    int track;      /* the receiver's, once it is granted */
    uint64_t offer; /* counts the sender's offers to the receiver */
    TAILQ_ENTRY(shc_request) link;
} shc_message;

/* Finds the plan and the program for a request whose arguments have been read. */
shc_status shc_message_prepare(shc_request *request, const shc_call *call);

void shc_message_post(shc_request *request);

/* Ends every pending message with `status`. Nothing touches their buffers afterwards. */
void shc_messages_fail(shc_comm *comm, shc_status status);

/* Without the lock. Waits for the pending messages whose buffers lie in those bytes. */
shc_status shc_messages_vacate(shc_comm *comm, const void *memory, size_t bytes);

/* Collective, as part of `function`, and without the lock. It is a barrier that also ends all
 * messages, or fails with the name of one that has no match. */
shc_status shc_messages_conclude(shc_comm *comm, const char *function);

#endif
