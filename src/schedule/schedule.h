/* A schedule: what one rank does, step by step, in one wave of a collective.
 *
 * Blocks. The data is one block for each rank; a broadcast or a reduce has only block 0. An
 * algorithm puts the blocks in an order of its own, in which everything that it moves together is a
 * range. Data stays in its block, but for an all-to-all's: what rank a sends as block b arrives at
 * rank b as block a.
 *
 * Waves. Wave k carries slice k of every block, so one short schedule serves any size. A
 * communicator numbers the waves of all its calls consecutively, and wave k runs on lane
 * k % SHC_LANES. A lane has its own scratch memory and its own channel to each peer. It starts a
 * wave once its previous wave has run its last step and all that wave's sends have ended. Within
 * a lane, steps run strictly in order; lanes are independent.
 *
 * Channels deliver in order, and buffer nothing:
 *   to a host-mate    SEND publishes where the value lies, and blocks until the channel's previous
 *                     send has ended. The mate reads it there, and its RELEASE ends the send.
 *   to another host   SEND and RECEIVE never block. Both end once both have been started.
 *
 * Scratch is counted in cells. A cell has room for a message header and one slice, and a value of
 * n blocks takes n consecutive cells.
 *
 * Trading. Where a communicator is two host-mates, and each reads all that the other has staged in
 * a wave, they swap the lane's scratch as that wave ends. So the lines that a rank writes next are
 * in its own cache, and need not be taken back first. A rank's last RELEASE gives its cells away.
 */
#ifndef SHC_SCHEDULE_SCHEDULE_H
#define SHC_SCHEDULE_SCHEDULE_H

#include "topo/placement.h"

#define SHC_LANES 4

typedef enum shc_collective {
    SHC_REDUCE_SCATTER,
    SHC_ALL_GATHER,
    SHC_ALL_REDUCE,
    SHC_BROADCAST,
    SHC_REDUCE,
    SHC_GATHER,
    SHC_SCATTER,
    SHC_ALL_TO_ALL,
    SHC_COLLECTIVE_END
} shc_collective;

/* The first so many are those of sharded training, which `bench` times and `topo` shows. */
#define SHC_CORE_COLLECTIVES (SHC_BROADCAST + 1)

static inline bool shc_collective_reduces(shc_collective collective)
{
    return collective == SHC_REDUCE_SCATTER || collective == SHC_ALL_REDUCE ||
           collective == SHC_REDUCE;
}

static inline bool shc_collective_has_root(shc_collective collective)
{
    return collective >= SHC_BROADCAST && collective <= SHC_SCATTER;
}

/* Whether each block has one source and one destination. Every algorithm then sends it straight
 * there. */
static inline bool shc_collective_is_personal(shc_collective collective)
{
    return collective >= SHC_GATHER;
}

/* Whether its input may share blocks with its output. */
static inline bool shc_collective_works_in_place(shc_collective collective)
{
    return collective != SHC_ALL_TO_ALL;
}

static inline int shc_collective_blocks(shc_collective collective, int ranks)
{
    return collective == SHC_BROADCAST || collective == SHC_REDUCE ? 1 : ranks;
}

/* Consecutive entries of a schedule's `order`. */
typedef struct shc_range {
    int first;
    int count;
} shc_range;

/* How far data has come. The plan gives each form a dtype. */
typedef enum shc_form {
    SHC_FORM_INPUT,    /* as the caller passed it */
    SHC_FORM_PARTIAL,  /* a sum that will be added to again, so never rounded to 16 bits */
    SHC_FORM_HOST_SUM, /* one host's sum, which may be rounded; it goes straight into a result */
    SHC_FORM_OUTPUT,   /* finished: reducing into this form scales and rounds */
    SHC_FORM_END
} shc_form;

typedef enum shc_place {
    SHC_PLACE_INPUT,   /* the caller's send buffer; in a gather it has only the own block */
    SHC_PLACE_OUTPUT,  /* the caller's receive buffer, which may share blocks with the input */
    SHC_PLACE_SCRATCH, /* this lane's cells */
    SHC_PLACE_BORROWED /* a host-mate's memory, from the AWAIT of its RECEIVE to its RELEASE */
} shc_place;

/* Values are named by their index. Each but these two is written by exactly one step. */
enum {
    SHC_INPUT,
    SHC_OUTPUT
};

typedef struct shc_value {
    shc_place place;
    shc_form form;
    shc_range blocks;
    int cell;        /* the first of its cells, in scratch */
    bool exported;   /* it is sent to another host */
    bool is_inbound; /* it is the output, or has been received */
} shc_value;

typedef enum shc_step_kind {
    /* value[blocks] = its one input, converted to its form. Between the input and the output of an
     * in-place call it touches nothing. */
    SHC_STEP_COPY,
    /* A COPY that makes a value to be sent. If it `may_lend` and host-mates can map the caller's
     * buffer, the engine skips it and lends them that buffer instead. */
    SHC_STEP_STAGE,
    SHC_STEP_REDUCE,  /* value[blocks] = its inputs, combined in their order */
    SHC_STEP_SEND,    /* starts sending all of a scratch value */
    SHC_STEP_RECEIVE, /* starts receiving all of a value */
    /* Blocks until the SEND or RECEIVE with the same `transfer` has ended. With `only_if_lent`, it
     * does nothing unless the value was lent. */
    SHC_STEP_AWAIT,
    SHC_STEP_RELEASE /* gives a borrowed value back */
} shc_step_kind;

typedef struct shc_step {
    shc_step_kind kind;
    int value;
    shc_range blocks;
    int first_input; /* in the schedule's `inputs`; each input covers `blocks`, and maybe more */
    int input_count;

    int peer;     /* these four are set in a SEND or RECEIVE, and in its AWAIT and RELEASE */
    int transfer; /* numbered from 0 */
    bool remote;  /* the peer is on another host */
    bool sending;

    bool may_lend;
    bool only_if_lent;
} shc_step;

typedef struct shc_schedule {
    const shc_placement *placement;
    shc_collective collective;
    int rank;
    int root;

    int block_count;
    int *order;    /* the block at each position */
    shc_range own; /* where this rank's block is in it */

    shc_step *steps;
    shc_value *values;
    int *inputs;
    int step_count;
    int value_count;
    int input_count;
    int transfer_count;
    int most_inputs; /* of any one step */
    int cells;       /* that it uses */
    /* It lends nothing in a call that is in place, and so writes its output while loans are out. */
    bool lends_only_apart;

    /* Only while it is built. */
    int staged; /* the latest staged value, and what it is a copy of */
    int staged_from;
    size_t step_capacity;
    size_t value_capacity;
    size_t input_capacity;
    shc_status status; /* the first failure; later steps are dropped */
} shc_schedule;

/* An empty schedule whose order is 0, 1, 2 and so on. `placement` must outlive it. */
shc_status shc_schedule_create(const shc_placement *placement, shc_collective collective, int rank,
                               int root, shc_schedule **result);
void shc_schedule_free(shc_schedule *schedule);

/* The memory that it holds. */
size_t shc_schedule_bytes(const shc_schedule *schedule);

/* What algorithms are written in. They say only what moves where: shc_schedule_compile() finds the
 * cells, and adds each AWAIT and RELEASE. */

/* Returns a new value in scratch, for a step to write. */
int shc_schedule_scratch(shc_schedule *schedule, shc_form form, shc_range blocks);

/* Returns the value that will arrive. */
int shc_schedule_receive(shc_schedule *schedule, int peer, shc_form form, shc_range blocks);

/* Sends those blocks of any value. Consecutive sends of the same blocks share one staged copy. */
void shc_schedule_send(shc_schedule *schedule, int peer, int value, shc_range blocks);

void shc_schedule_reduce(shc_schedule *schedule, int target, const int *inputs, int input_count,
                         shc_range blocks);

/* Copies blocks to the output, unless that is where they are. */
void shc_schedule_deliver(shc_schedule *schedule, int value, shc_range blocks);

/* Appends a step as it is. */
void shc_schedule_append(shc_schedule *schedule, shc_step step);

/* Zeroed working memory for an algorithm, to be freed by it. On NULL the schedule has failed. */
int *shc_schedule_integers(shc_schedule *schedule, int count);

static inline shc_range shc_block_at(int position)
{
    return (shc_range){.first = position, .count = 1};
}

#endif
