/* A seeded mix of all that a program does with the library: collectives, blocking or not, on
 * communicators that come and go, shared memory, and a small model. Each rank works out every
 * result for itself, and compares. Ranks with one seed make the same calls. */
#ifndef SHC_TEST_MIX_H
#define SHC_TEST_MIX_H

#include <pthread.h>

#include "base/error.h"
#include "shardcoll_model.h"

#define MIX_CALL(m, call)                      \
    do {                                       \
        shc_status status_;                    \
        do {                                   \
            mix_note(m, #call);                \
            status_ = (call);                  \
        } while (mix_tries_again(m, status_)); \
        SHC_TRY(status_);                      \
    } while (0)

enum {
    MIX_MOST_RANKS = 32, /* so that sums are exact in bf16 */
    MIX_TEAMS = 3,
    MIX_CALLS = 4,
    MIX_BUFFER_BYTES = 2 << 20,
    MIX_TEXT_BYTES = 400
};

/* A communicator, if there is one. The first team's is the world. */
typedef struct mix_team {
    bool exists; /* perhaps only on other ranks */
    shc_comm *comm;
    int rank;
    int ranks;
    int members[MIX_MOST_RANKS];
    bool has_heap;
    char *heap;
    size_t heap_bytes;
} mix_team;

/* A collective, with buffers of its own. */
typedef struct mix_call {
    mix_team *team; /* NULL unless it is under way on this rank */
    uint64_t number;
    int kind;
    shc_dtype dtype;
    shc_op op;
    int root;
    size_t counts[MIX_MOST_RANKS];
    char *memory; /* for both buffers, each followed by a page that may not be touched */
    char *send;
    char *recv;
    size_t send_bytes;
    size_t recv_bytes;
    bool lends; /* `send` is the team's heap */
    bool is_sealed;
    shc_request *request;
} mix_call;

typedef struct mix {
    /* The caller sets these, and leaves the rest zero. */
    uint64_t seed;
    int rank;
    int ranks;
    size_t upheaval_odds; /* one step in so many makes or ends something */
    size_t large_odds;    /* one collective in so many has megabytes */
    bool retries;         /* a call that ran out of memory is made again */
    bool aborts;          /* after a failure it aborts all that it has, before it destroys that */
    bool protects; /* a failed call's buffers fault when touched, and not only when checked */
    shc_status (*create)(struct mix *m, shc_comm **comm); /* one of all ranks */
    /* These may be NULL. */
    void (*note)(const char *call); /* before each call that may wait */
    void (*linger)(void);           /* between a failure and the destruction of everything */

    uint64_t steps;
    uint64_t communicators; /* that it has made, a model's included */
    uint64_t random;
    int retried;
    shc_status status; /* the first failure */
    char error[MIX_TEXT_BYTES];
    char complaint[MIX_TEXT_BYTES]; /* the first thing that the library must never do */
    pthread_mutex_t lock; /* held to change a team's `comm` or `committed`, or to abort them */
    mix_team teams[MIX_TEAMS];
    mix_call calls[MIX_CALLS];
    shc_model *model;
    shc_model *committed; /* the same, once it is */
    uint64_t model_version;
} mix;

/* After a failure of one of these, only mix_end() may follow. */
shc_status mix_open(mix *m); /* its buffers, with no call of the library */
shc_status mix_begin(mix *m);
shc_status mix_step(mix *m);
/* Does each thing that allocates once. */
shc_status mix_tour(mix *m);
/* Tells all ranks whether any wants to go on. */
shc_status mix_vote(mix *m, bool *goes_on);

/* Makes its buffers resident. */
void mix_touch(const mix *m);

/* From any thread: aborts the team of that number, or for MIX_TEAMS the model. Returns whether
 * this rank has it. */
bool mix_abort(mix *m, size_t which, const char *reason);

/* Ends everything but the world. */
shc_status mix_clear(mix *m);

/* Ends everything, given the status of the last of the above. Returns the first failure. */
shc_status mix_end(mix *m, shc_status status);

/* Once all ranks have ended: checks the buffers of failed calls for the last time. */
void mix_free(mix *m);

/* ---- Between its parts ---- */

/* From -8 to 7. */
static inline int mix_value(uint64_t number, int rank, size_t index)
{
    uint32_t bits = (uint32_t)number * 0x9e3779b9U + (uint32_t)rank * 0x7f4a7c15U + (uint32_t)index;
    bits *= 0x85ebca6bU;
    return (int)(((bits ^ bits >> 15) * 0xc2b2ae35U) >> 28) - 8;
}

void mix_note(const mix *m, const char *call);
void mix_keep_failure(mix *m, shc_status status);
bool mix_tries_again(mix *m, shc_status status);
shc_status mix_complain(mix *m, const char *format, ...) SHC_PRINTF(2, 3);

enum {
    MIX_KINDS = 7
};

shc_status mix_call_open(mix *m, mix_call *call);
/* Does nothing on a rank that is not in the team. A call that `blocks` is finished too. */
shc_status mix_call_start(mix *m, mix_call *call, mix_team *team, int kind, bool blocks);
/* Does nothing unless it is under way. */
shc_status mix_call_finish(mix *m, mix_call *call, bool polls);
/* Complains if a failed call's buffers have changed. The heap's is let go. */
void mix_call_check_seal(mix *m, mix_call *call);
void mix_call_close(mix_call *call);

shc_status mix_model_start(mix *m);
shc_status mix_model_train(mix *m);
shc_status mix_model_end(mix *m);

#endif
