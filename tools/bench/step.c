/* shardcoll bench step: its options, and the order of things. */
#include "bench/step.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "command.h"

static const char description[] =
    "Does all the communication of one ZeRO-3 training step, and none of its computation: gathers "
    "each group of parameters for the forward and again for the backward pass, reduces the "
    "gradients in buckets, and publishes the update. Then does the same on MPI's collectives, and "
    "compares time and memory. Every value is checked. Start it with mpirun.";

static int run(step_bench *bench)
{
    contest *match = &bench->match;
    /* A model that spans hosts needs the higher level, and MPI alone is faster without it. */
    bool runs_shardcoll = contest_has(match, SIDE_SHARDCOLL);
    contest_start(match, runs_shardcoll ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, SHC_SUM);
    contest_require_memory(
        match, step_plan_rank_bytes(&bench->plan, match->job.ranks, match->placement->host_count),
        "this model", "use more hosts, fewer ranks on each, or a smaller model");
    if (match->job.rank == 0 && !match->options.json) {
        step_print_plan(bench);
    }
    uint64_t wrong = 0;
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (contest_has(match, side)) {
            step_run(bench, side);
            wrong += bench->results[side].gathered.wrong + bench->results[side].gradients.wrong;
            malloc_trim(0); /* or the next side would be charged for this one's memory */
        }
    }
    if (match->job.rank == 0 && match->options.json) {
        step_print_json(bench, wrong);
    } else if (match->job.rank == 0) {
        step_print_results(bench);
    }
    return contest_finish(match, wrong);
}

static int load_and_run(step_bench *bench)
{
    parameter_list list;
    if (parameters_load(bench->source, &list) != SHC_OK) {
        return command_fail(EXIT_FAILURE);
    }
    bench->plan.list = &list;
    bench->plan.dtype = bench->match.options.dtype;
    int exit_status =
        step_plan_complete(&bench->plan) == SHC_OK ? run(bench) : command_fail(EXIT_FAILURE);
    step_plan_free(&bench->plan);
    parameters_free(&list);
    bench->plan.list = NULL;
    return exit_status;
}

int bench_step(int argc, char **argv)
{
    step_bench bench = {.match.options = {.dtype = SHC_BF16, .only = SIDE_COUNT},
                        .source = "gpt2",
                        .timed_steps = 5,
                        .plan.config = SHC_MODEL_CONFIG_INIT};
    shc_model_config *config = &bench.plan.config;
    config->gradient_op = SHC_SUM; /* a mean is exact only for some numbers of ranks */
    /* Neither side keeps more than fits in the host's copy. Both sum in the parameters' dtype. */
    config->max_reuse_elements = 0;
    config->host_copy_bytes = STEP_PLAN_CHOOSES;
    config->gradient_dtype = SHC_DTYPE_DEFAULT;
    const option_row rows[] = {
        {"--model", "MODEL",
         "gpt2 (the default), gpt2-medium, a .safetensors file, the index or the folder of "
         "several, or a JSON file that holds a header",
         option_text, .target = &bench.source},
        {"--dtype", "DTYPE", "of all parameters: bf16 (the default), f16, f32 or f64", option_dtype,
         .target = &bench.match.options.dtype},
        {"--bucket", "SIZE", "of a bucket of gradients (25MB)", option_size, &config->bucket_bytes,
         .least = 1},
        {"--persistence", "N", "parameters of at most N elements stay resident (1e5)",
         option_number, .target = &config->parameter_persistence_elements},
        {"--host-copy", "SIZE",
         "of the gathered copies that a host's ranks share (the largest two groups in a row); 0 "
         "for none",
         option_size, &config->host_copy_bytes, .most = (size_t)1 << 48},
        {"--steps", "N", "timed steps for each side (5)", option_number, &bench.timed_steps,
         .least = 1, .most = STEP_MAX_TIMED_STEPS},
        {"--overlap", NULL,
         "also time steps that sleep in place of computing, and say how much of the communication "
         "that hides",
         option_flag, .target = &bench.measures_overlap},
        contest_only_option(&bench.match.options),
        contest_json_option(&bench.match.options),
    };
    const option_table table = {"bench step", "[OPTION...]",      description,
                                rows,         SHC_COUNT_OF(rows), NULL};
    int exit_status;
    if (!options_parse(&table, argc, argv, &exit_status)) {
        return exit_status;
    }
    if (!shc_dtype_is_float(bench.match.options.dtype)) {
        shc_set_error("--dtype is %s, which has no gradients: it must be bf16, f16, f32 or f64",
                      shc_dtype_name(bench.match.options.dtype));
        return command_fail(EXIT_USAGE);
    }
    if (!bench.measures_overlap) {
        config->prefetch_elements = 0; /* which leaves the one group that the driver asks for */
    }
    return load_and_run(&bench);
}
