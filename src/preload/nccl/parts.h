/* What the files of libshardcoll-watch-nccl share.
 *
 * A call is enqueued by a thread of the program's (group.c), and waits in its communicator's queue
 * (queue.c) until the poller (poller.c) has seen its stream start it and end it. The record hears
 * of a communicator only once the courier (courier.c) has found out who is in it.
 *
 * One lock guards it all. Nobody holds that while calling NCCL or CUDA: either may block for as
 * long as the job hangs, and ncclCommAbort() must still get through. */
#ifndef SHC_PRELOAD_NCCL_PARTS_H
#define SHC_PRELOAD_NCCL_PARTS_H

#include "base/error.h"
#include "diag/watchdog/meeting.h"
#include "guest/guest.h"
#include "guest/waiter.h"
#include "preload/nccl/driver.h"
#include "preload/nccl/module.h"

#define FUNCTION(name, parameters, arguments) shc_wrapper_##name shc_wrap_##name;
#include "preload/nccl/functions.def"

/* ---- Calls ---- */

/* Whom a call waits for. */
typedef enum shc_pattern {
    SHC_PATTERN_ALL,
    SHC_PATTERN_TO_ROOT,
    SHC_PATTERN_FROM_ROOT,
    SHC_PATTERN_SEND,
    SHC_PATTERN_RECEIVE,
    SHC_PATTERN_NOBODY
} shc_pattern;

typedef struct shc_nccl_call {
    shc_signature signature;
    shc_pattern pattern;
    int rank; /* its root or peer, in the communicator */
    uint64_t site;
    uint64_t number; /* in the record */
} shc_nccl_call;

typedef enum shc_batch_phase {
    SHC_BATCH_LAUNCHING,   /* a thread has it, and will pass it to shc_queue_land() */
    SHC_BATCH_IN_PROGRESS, /* NCCL's own thread has yet to put it on the stream */
    SHC_BATCH_LAUNCHED
} shc_batch_phase;

enum {
    SHC_BATCH_STREAMS = 4 /* any further ones are taken to be ready */
};

/* The calls of one group on one communicator. They start when all their streams have come to them,
 * and end together. A split has no stream. */
typedef struct shc_batch {
    struct shc_nccl_comm *comm;
    shc_nccl_call *calls;
    size_t count;
    size_t capacity;
    size_t stream_count;
    CUstream streams[SHC_BATCH_STREAMS];
    CUevent starts[SHC_BATCH_STREAMS];
    CUevent end;     /* if there is none once it is launched, it ends as it starts */
    uint64_t launch; /* the same for all of one group */
    uint64_t split;  /* the number of its last split, or 0 */
    int32_t thread;
    shc_batch_phase phase;
    bool is_queued;
    bool has_started;
    bool may_be_over; /* so it is never shown as waiting */
    struct shc_batch *next;
    struct shc_batch *next_of_group;
} shc_batch;

/* ---- Communicators ---- */

typedef enum shc_nccl_stage {
    SHC_NCCL_FORMING, /* its members or its handle are not known yet. Its calls are kept. */
    SHC_NCCL_WATCHED,
    SHC_NCCL_FREED, /* destroyed, and still in the record */
    SHC_NCCL_DROPPED
} shc_nccl_stage;

typedef struct shc_event_pool {
    CUcontext context;
    CUevent *events;
    size_t count;
    size_t capacity;
    struct shc_event_pool *next;
} shc_event_pool;

typedef struct shc_nccl_comm {
    shc_nccl_stage stage;
    ncclComm_t handle;
    ncclComm_t *slot; /* where NCCL has yet to put the handle */
    int users;        /* who may touch its events: the program, a group, the poller */
    int keepers;      /* who need only this struct */
    uint64_t id;
    char name[64];
    shc_venue venue;
    uint64_t splits;
    uint64_t shrinks;
    uint64_t splits_met; /* the last split to which all ranks have come */

    /* The courier's findings. */
    int size;
    int rank;
    int *members; /* their ranks in the job, or NULL */
    struct shc_errand *errand;

    shc_event_pool *pool;
    shc_batch *oldest;
    shc_batch *newest;
    size_t backlog; /* batches, while it is forming */
    bool has_last_call;
    shc_circle circle;
    shc_waiter waiter;
    struct shc_nccl_comm *next;
} shc_nccl_comm;

/* ---- module.c ---- */

extern shc_settings shc_nccl_settings;
extern shc_contact shc_nccl_contact;

void shc_nccl_lock(void);
void shc_nccl_unlock(void);
void shc_nccl_sleep(pthread_cond_t *signal, uint64_t deadline_ns);

/* These take the lock themselves. `rank` and `size` are those of a new communicator. */
shc_status shc_nccl_start(uint64_t job, int rank, int size);
/* For when NCCL has started CUDA, so that our exit handler runs before that one's. */
void shc_nccl_watch_exit(void);
/* Has the latest calls of all ranks compared, and waits for the outcome. A rank that `is_done`
 * has no communicator left, and may end in any way. */
void shc_nccl_settle(bool is_done);

/* The rest need the lock, unless they say otherwise. */

bool shc_nccl_has_exited(void);
void shc_nccl_note_post(const shc_nccl_comm *comm, uint64_t sequence);

/* Warns that `subject` is not watched, with this thread's error text as the reason. Only a
 * process's first warning is written. It needs no lock. */
void shc_nccl_warn(const char *subject);

static inline bool shc_nccl_is_accepted(ncclResult_t code)
{
    return code == ncclSuccess || code == ncclInProgress;
}

/* ---- comm.c ---- */

extern shc_nccl_comm *shc_nccl_comms; /* newest first */

/* The program is its one user. NULL if there is no memory. */
shc_nccl_comm *shc_nccl_add(void);

/* NULL if we have not seen it made. */
shc_nccl_comm *shc_nccl_find(ncclComm_t handle);

/* Takes the handles that NCCL has delivered late. */
void shc_nccl_adopt(void);

static inline bool shc_nccl_is_live(const shc_nccl_comm *comm)
{
    return comm->stage <= SHC_NCCL_WATCHED;
}

void shc_nccl_watch_if_ready(shc_nccl_comm *comm);

/* Takes it out of the record for good, so that no verdict rests on this rank's part in it. */
void shc_nccl_drop(shc_nccl_comm *comm);
/* The same, with shc_nccl_warn(). */
void shc_nccl_give_up(shc_nccl_comm *comm);
/* The same, after an error of NCCL's. It lets go of the lock for a while. */
void shc_nccl_heed_error(shc_nccl_comm *comm, ncclResult_t code);

/* Each may free it: for a user, a keeper, and the program. */
void shc_nccl_release(shc_nccl_comm *comm);
void shc_nccl_let_go(shc_nccl_comm *comm);
void shc_nccl_close(shc_nccl_comm *comm);

/* Destroys the events that this thread's releases have left. The lock is not held. */
void shc_nccl_empty_trash(void);

/* ---- courier.c ---- */

/* What a rank brings to the meeting point. With a parent, the ticket's size and place come from
 * that, less any that are excluded. */
typedef struct shc_errand_config {
    shc_ticket ticket;
    shc_nccl_comm *parent;
    const int *excluded;
    int excluded_count;
} shc_errand_config;

shc_status shc_courier_start(void);
shc_status shc_courier_send(shc_nccl_comm *comm, const shc_errand_config *config);

/* NCCL is done with the creation, so a rank that has not come by now may never. */
void shc_courier_hurry(shc_nccl_comm *comm);

/* Waits a few seconds at most for the errands that were hurried. */
void shc_courier_await(void);

/* ---- queue.c ---- */

/* These two take over the batch. If it is LAUNCHING, that goes only for the second. */
void shc_queue_add(shc_batch *batch);
void shc_queue_land(shc_batch *batch, shc_batch_phase phase);

/* A spare one, or NULL. */
CUevent shc_queue_take_event(shc_nccl_comm *comm);

void shc_queue_post_backlog(shc_nccl_comm *comm);

/* These are for its oldest batch. */
void shc_queue_start(shc_nccl_comm *comm);
void shc_queue_end(shc_nccl_comm *comm);
void shc_queue_show_wait(shc_nccl_comm *comm);

/* Forgets all its batches. */
void shc_queue_clear(shc_nccl_comm *comm);

/* ---- poller.c ---- */

shc_status shc_poller_start(void);
void shc_poller_wake(void);

/* After a last look at every stream, or a second of them if `is_patient`. The lock is not held. */
void shc_poller_stop(bool is_patient);

/* ---- group.c: the lock is not held ---- */

/* A call outside a group is a group of one. `code` is what NCCL made of the call. */
void shc_group_enter(ncclComm_t handle, const shc_nccl_call *call, const void *caller,
                     const CUstream *stream);
void shc_group_leave(ncclResult_t code);

/* Whether the calling thread's group has calls for it. */
bool shc_group_has(const shc_nccl_comm *comm);

/* ---- calls.c ---- */

/* One without data. It matches any other that is `known_as` the same. */
shc_nccl_call shc_nccl_bare_call(const char *name, const char *known_as, shc_call_kind kind);

#endif
