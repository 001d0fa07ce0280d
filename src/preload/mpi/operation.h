/* An operation is what a call or a request has under way: a collective, a send or a receive. */
#ifndef SHC_PRELOAD_OPERATION_H
#define SHC_PRELOAD_OPERATION_H

#include "preload/mpi/comms.h"

typedef enum operation_role {
    ROLE_COLLECTIVE,
    ROLE_SEND,
    ROLE_RECEIVE,
    ROLE_PROBE /* which leaves the message where it is */
} operation_role;

typedef struct operation {
    watched_comm *comm;
    const shc_signature *name;
    uint64_t site;
    uint64_t number;   /* in the record */
    uint64_t sequence; /* of a collective */
    uint64_t count;    /* of a message, with `element`; 0 if its type is a derived one */
    int peer; /* in the job, or -1: a message's other end, or whom a collective must await */
    int tag;  /* negative for any */
    uint8_t role;
    uint8_t manner; /* of a collective */
    uint8_t element;
    bool may_end_alone; /* as a buffered send or a cancelled receive does */
} operation;

/* Describes a message. Returns false if it is not watched, or if MPI will do nothing or refuse. */
bool message_describe(operation *message, const shc_signature *name, operation_role role,
                      MPI_Comm mpi, int peer, int tag);
void message_set_data(operation *message, int count, MPI_Datatype type);

void message_sign(const operation *message, shc_signature *call);

/* Counts and records it. This comes before MPI is called, so that no peer has a message of which
 * our record does not know. */
void message_begin(operation *message, uint64_t site);

/* A NULL `status` means that it may not have taken a message. */
void operation_end(const operation *done, const MPI_Status *status);

/* The same, when MPI has returned an error for it alone. Only a truncated message has passed. */
void operation_fail(const operation *failed, const MPI_Status *status, int code);

/* The message that it waits for. */
shc_want message_want(const operation *message);

/* Fills in a wait for it. `within` is NULL, or another function than the one that started it. */
void operation_describe_wait(const operation *awaited, const char *within, uint64_t site,
                             shc_guest_wait *wait);

/* These two go round a call of MPI's that blocks until the operation ends. */
static inline void operation_block(thread *self, const operation *awaited, const char *within,
                                   uint64_t site, const MPI_Status *status)
{
    if (self->awaited != NULL) { /* a callback of the program's may call MPI inside MPI */
        shc_waiter_end(&self->waiter);
    }
    operation_describe_wait(awaited, within, site, &self->waiter.wait);
    self->awaited = awaited;
    self->status = status;
    shc_waiter_begin(&self->waiter, SHC_WAITING_BLOCKED);
}

static inline void operation_unblock(thread *self)
{
    shc_waiter_end(&self->waiter);
    self->awaited = NULL;
}

/* Counts a test or a probe that found nothing. Returns true when the thread has failed often enough
 * to call operation_start_polling(). */
static inline bool operation_poll(void)
{
    enum {
        POLLS_BEFORE_WAIT = 32
    };
    thread *self = thread_find();
    shc_waiter_poll(&self->waiter);
    return self->failed_polls < POLLS_BEFORE_WAIT && ++self->failed_polls == POLLS_BEFORE_WAIT;
}

/* The thread's wait has been filled in. It takes over the caller's use of `comm`. */
void operation_start_polling(thread *self, watched_comm *comm);

#endif
