/* The benchmark of one ZeRO-3 step. One driver runs the step on either side, through this table. */
#ifndef SHC_TOOLS_BENCH_STEP_H
#define SHC_TOOLS_BENCH_STEP_H

#include "bench/contest.h"
#include "bench/step_plan.h"

enum {
    STEP_CHECKED_STEPS = 2, /* the second finds whatever is left over from the first */
    STEP_MAX_TIMED_STEPS = 1000
};

/* Each function does what its namesake in shardcoll_model.h does. Gradients are summed. */
typedef struct step_side {
    shc_status (*create)(const contest *match, const step_plan *plan, void **model);
    shc_status (*destroy)(void *model);
    shc_status (*prefetch)(void *model, int group);
    shc_status (*acquire)(void *model, int group);
    shc_status (*release)(void *model, int group);
    shc_status (*data)(void *model, int parameter, const void **data);
    shc_status (*gradient)(void *model, int parameter, void **gradient);
    shc_status (*submit_gradients)(void *model, int group);
    shc_status (*begin_update)(void *model);
    /* A rank may own several runs of one parameter. `*more` says that run + 1 exists too. */
    shc_status (*parameter_span)(void *model, int parameter, int run, shc_span *span, bool *more);
    shc_status (*end_update)(void *model);
    const char *(*reduction_name)(const void *model); /* NULL if the side has no choice */
} step_side;

extern const step_side step_on_shardcoll;
extern const step_side step_on_mpi;

/* Elements, summed over the ranks. */
typedef struct step_tally {
    uint64_t checked; /* in the checked steps */
    uint64_t wrong;   /* there, or among those that the timed steps touch */
} step_tally;

typedef struct step_result {
    step_tally gathered;
    step_tally gradients;
    interval steps[STEP_MAX_TIMED_STEPS]; /* fastest first */
    interval median;
    double overlapped_seconds; /* the median step that also sleeps for `median.seconds` */
    double peak_bytes;         /* of proportional set size, summed over the ranks */
    const char *reduction_name;
    /* shardcoll's diagnostics in a timed step, as a mean over the ranks. */
    double recorded_calls;
    double diagnostics_seconds; /* recording those, and the watchdog's CPU time */
} step_result;

typedef struct step_bench {
    contest match;
    const char *source; /* of the parameter list */
    size_t timed_steps;
    bool measures_overlap;
    step_plan plan;
    step_result results[SIDE_COUNT];
} step_bench;

int bench_step(int argc, char **argv);

/* Collective. Builds one side's model, runs all steps, frees it, and fills in its result. */
void step_run(step_bench *bench, side_id side);

void step_print_plan(const step_bench *bench);
void step_print_results(const step_bench *bench);
void step_print_json(const step_bench *bench, uint64_t wrong);

#endif
