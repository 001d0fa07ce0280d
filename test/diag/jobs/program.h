/* Seeded random programs. All ranks make the same one, and each takes the steps of its groups in
 * order, which can neither deadlock nor disagree. */
#ifndef SHC_TEST_DIAG_PROGRAM_H
#define SHC_TEST_DIAG_PROGRAM_H

#include "diag/jobs/job.h"

enum {
    PROGRAM_GROUPS = 4, /* the first is the world */
    PROGRAM_STEPS = 40,
    PROGRAM_MOST_RANKS = 8,
    PROGRAM_MOST_COUNT = 20000
};

typedef enum step_call {
    STEP_ALL_REDUCE,
    STEP_REDUCE_SCATTER,
    STEP_ALL_GATHER,
    STEP_BROADCAST,
    STEP_BARRIER,
    STEP_CALLS
} step_call;

typedef enum step_manner {
    STEP_BLOCKS,
    STEP_IS_WAITED_FOR,
    STEP_IS_POLLED,
    STEP_MANNERS
} step_manner;

typedef struct step {
    int group;
    step_call call;
    step_manner manner;
    int ends_after; /* the step after which a rank waits or polls for it */
    size_t count;
    int root; /* in the group */
    shc_dtype dtype;
    shc_op op;
    char label[16];
    bool is_skipped;
    int delay_ms[PROGRAM_MOST_RANKS]; /* before it */
} step;

typedef struct program {
    unsigned members[PROGRAM_GROUPS]; /* a bit for each rank; there are three at least */
    step steps[PROGRAM_STEPS];
    uint64_t draws; /* for number_draw() */
} program;

static inline bool program_has_member(const program *p, int group, int rank)
{
    return (p->members[group] >> rank & 1) != 0;
}

/* Its delays are a few milliseconds. */
program program_generate(int seed);

int program_draw_member(program *p, int group);

/* Opens its groups, takes its steps and checks their results. Before step `interrupted`, unless
 * that is -1, this rank ends its pending calls and calls `interruption`. */
shc_status program_run(const program *p, int interrupted, void (*interruption)(void));

#endif
