/* The verifier's parts. Only one rank's schedule is in memory at a time. Walking it checks all that
 * the rank alone decides, and leaves behind its waits, and the terms that its data is made of. */
#ifndef SHC_SCHEDULE_VERIFY_PARTS_H
#define SHC_SCHEDULE_VERIFY_PARTS_H

#include "base/error.h"
#include "schedule/verify.h"

/* Sets an error that starts with a rank and one of its steps. */
void shc_verify_blame(int rank, int step, const char *format, ...) SHC_PRINTF(3, 4);
#define shc_reject(status, rank, step, ...) (shc_verify_blame(rank, step, __VA_ARGS__), (status))

static inline shc_status shc_verify_out_of_memory(void)
{
    return shc_fail(SHC_ERR_MEMORY, "out of memory for the verifier");
}

/* Whether a rank's input has that block. */
static inline bool shc_claim_has_input(const shc_claim *claim, int rank, int block)
{
    shc_collective collective = claim->task.collective;
    if (collective == SHC_ALL_GATHER || collective == SHC_GATHER) {
        return rank == block;
    }
    return (collective != SHC_BROADCAST && collective != SHC_SCATTER) || rank == claim->root;
}

static inline bool shc_claim_has_output(const shc_claim *claim, int rank, int block)
{
    shc_collective collective = claim->task.collective;
    if (collective == SHC_REDUCE_SCATTER || collective == SHC_SCATTER) {
        return rank == block;
    }
    return (collective != SHC_REDUCE && collective != SHC_GATHER) || rank == claim->root;
}

/* ---- verify_terms.c: what each block holds ---- */

/* A rank's input, an arrival, or an operation on other terms. 0 is none. A term does not say which
 * block it is of: steps and messages are checked never to move data between blocks, but for the
 * one move that an all-to-all must make. */
typedef uint32_t shc_term;

typedef struct shc_operation {
    int rank;
    int step;
    uint32_t first_operand; /* the next operation's ends the list */
    uint8_t form;
    bool scales;
    bool rounds;
} shc_operation;

typedef struct shc_output {
    shc_term term;
    int step;
} shc_output;

typedef struct shc_terms {
    shc_term *arrivals; /* what was sent */
    shc_operation *operations;
    shc_term *operands;
    size_t arrival_count, arrival_capacity;
    size_t operation_count, operation_capacity;
    size_t operand_count, operand_capacity;
    shc_output *outputs; /* by rank, and then by block */
    int blocks;
} shc_terms;

shc_status shc_terms_init(shc_terms *terms, int ranks, int blocks);
void shc_terms_clear(shc_terms *terms);
shc_term shc_term_of_input(int rank);
shc_status shc_terms_expect(shc_terms *terms, shc_term *arrival);
void shc_terms_deliver(shc_terms *terms, shc_term arrival, shc_term sent);

/* An operation's operands are added after it. */
shc_status shc_terms_operate(shc_terms *terms, shc_operation operation, shc_term *result);
shc_status shc_terms_add_operand(shc_terms *terms, shc_term operand);

/* Only once the schedules are known to end, which rules out a term that is made of itself. */
shc_status shc_terms_check(shc_terms *terms, const shc_claim *claim, shc_proof *proof);

/* ---- verify_channels.c: who is matched with whom, and who waits for whom ---- */

/* One end of a transfer. */
typedef struct shc_end {
    int rank;
    int step;
    int answer_step; /* the step that lets the other end finish: `step`, or a borrower's RELEASE */
    int wait;        /* what shc_channels_wait() gave for it, or -1 */
    int block_count;
    uint8_t form;
    bool sending;
} shc_end;

typedef struct shc_channels shc_channels;

/* With `transposes`, blocks change their numbers on the way, as in an all-to-all. */
shc_status shc_channels_create(int ranks, bool transposes, shc_channels **channels);
void shc_channels_free(shc_channels *channels);

/* Ranks come in ascending order. Between these two calls come a rank's waits and its ends, each in
 * the order of its steps. */
void shc_channels_begin_rank(shc_channels *channels, int rank);
shc_status shc_channels_end_rank(shc_channels *channels);
shc_status shc_channels_wait(shc_channels *channels, int step, int peer, int *index);
shc_status shc_channels_connect(shc_channels *channels, shc_terms *terms, const shc_end *end,
                                int peer, const int *blocks, const shc_term *contents);

shc_status shc_channels_check_progress(const shc_channels *channels);

/* ---- verify_shape.c and verify_walk.c: one rank ---- */

/* Checks each step by itself, so that the others can trust every index. */
shc_status shc_verify_shape(const shc_claim *claim, const shc_schedule *schedule);

shc_status shc_verify_walk(const shc_claim *claim, const shc_schedule *schedule, shc_terms *terms,
                           shc_channels *channels);

/* ---- verify_traffic.c ---- */

typedef struct shc_meter shc_meter;

/* Counts into `traffic`. The meter is freed with free(). */
shc_status shc_meter_create(const shc_claim *claim, shc_traffic *traffic, shc_meter **meter);
void shc_meter_add(shc_meter *meter, const shc_schedule *schedule);

#endif
