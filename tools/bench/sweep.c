/* Times collectives over a range of sizes, with shardcoll and MPI taking turns. */
#include "bench/sweep.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "bench/call.h"
#include "command.h"
#include "engine/open.h"
#include "schedule/plan.h"

enum {
    PAGE_BYTES = 4096,
    MIN_ITERATIONS = 2, /* so that even the slowest call is timed back to back */
    MAX_ITERATIONS = 1000000,
    DEFAULT_BATCH_MS = 40,
    MPI_TEMPORARIES = 2 /* whole buffers, in Open MPI's reductions */
};

/* One of those that take turns: a side, shardcoll with a forced algorithm, or the copy. */
typedef struct entrant {
    bench_call call;
    side_id side;
    sweep_side *result;
    interval rounds[SWEEP_MAX_ROUNDS];
} entrant;

static interval time_batch(const bench_call *call, side_id side, size_t iterations)
{
    stopwatch watch = contest_start_clock(call->match, side);
    call_repeat(call, side, iterations);
    interval batch = contest_stop_clock(call->match, &watch);
    return (interval){batch.seconds / (double)iterations, batch.sent_bytes / (double)iterations};
}

/* Returns the iterations of a batch. All ranks see the same times, so they agree. */
static size_t warm_up(const bench_call *call, side_id side, const sweep_options *options)
{
    if (options->iterations != 0) {
        time_batch(call, side, options->iterations);
        return options->iterations;
    }
    double batch_seconds = (double)options->batch_ms / 1000;
    for (size_t iterations = 1;; iterations *= 4) {
        /* The better of two, or one hiccup would leave all the batches too short. */
        double first_seconds = time_batch(call, side, iterations).seconds;
        double fitting =
            batch_seconds / fmin(first_seconds, time_batch(call, side, iterations).seconds);
        if (fitting <= 4 * (double)iterations || iterations >= MAX_ITERATIONS) {
            return fitting < MAX_ITERATIONS ? shc_max((size_t)fitting, MIN_ITERATIONS)
                                            : MAX_ITERATIONS;
        }
    }
}

static shc_plan plan_of(const bench_call *call)
{
    const contest *match = call->match;
    shc_task task = {.collective = call->collective,
                     .dtype = match->options.dtype,
                     .output_dtype = match->options.dtype,
                     .op = match->arithmetic.op,
                     .block_elements = shc_min(call->input.elements, call->output.elements)};
    if (call->collective == SHC_ALL_REDUCE) {
        task.block_elements = shc_all_reduce_block_elements(call->elements, match->job.ranks);
    }
    return shc_plan_choose(match->placement, shc_comm_settings(call->comm), &task);
}

static size_t list_entrants(const sweep_table *table, const bench_call *call, sweep_row *row,
                            entrant *entrants)
{
    size_t count = 0;
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (contest_has(table->match, side)) {
            entrants[count++] = (entrant){.call = *call, .side = side, .result = &row->sides[side]};
        }
    }
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        if (table->options->forced[id]) {
            entrants[count] =
                (entrant){.call = *call, .side = SIDE_SHARDCOLL, .result = &row->forced[id]};
            entrants[count++].call.comm = table->forced_comms[id];
        }
    }
    if (table->options->copies) {
        entrants[count] = (entrant){.call = *call, .side = SIDE_SHARDCOLL, .result = &row->copy};
        entrants[count++].call.is_copy = true;
    }
    return count;
}

static uint64_t check(const entrant *e, uint64_t step)
{
    return e->call.is_copy ? 0 : call_check(&e->call, e->side, step);
}

/* Each entrant is checked before its timed calls and after them, each time with new values. Returns
 * the wrong elements. */
static uint64_t measure(const sweep_table *table, const bench_call *call, sweep_row *row)
{
    const sweep_options *options = table->options;
    *row = (sweep_row){.bytes = call_bytes(call),
                       .algorithm = shc_algorithm_name(plan_of(call).algorithm)};
    entrant entrants[SIDE_COUNT + SHC_ALGORITHM_END + 1];
    size_t count = list_entrants(table, call, row, entrants);
    uint64_t step = 0;
    for (entrant *e = entrants; e < entrants + count; e++) {
        e->result->predicted_seconds = e->side == SIDE_MPI ? NAN : plan_of(&e->call).cost.total;
        e->result->wrong = check(e, step++);
        e->result->iterations = warm_up(&e->call, e->side, options);
    }
    for (size_t round = 0; round < options->rounds; round++) {
        for (size_t turn = 0; turn < count; turn++) {
            entrant *e =
                &entrants[(round + turn) % count]; /* they also take turns at going first */
            /* They share caches and TCP connections. None pays for how another left them, such as
             * with a congestion window that has gone idle. */
            time_batch(&e->call, e->side, 1);
            e->rounds[round] = time_batch(&e->call, e->side, e->result->iterations);
        }
    }
    uint64_t wrong = 0;
    for (entrant *e = entrants; e < entrants + count; e++) {
        e->result->per_call = median_interval(e->rounds, options->rounds);
        e->result->wrong += check(e, step++);
        wrong += e->result->wrong;
    }
    return wrong;
}

static size_t memory_bytes(const contest *match, const sweep_options *options)
{
    size_t bytes = 0;
    for (int i = 0; i < options->collective_count; i++) {
        bench_call largest =
            call_describe(match, options->collectives[i], options->in_place, options->max_bytes);
        bytes = shc_max(bytes, call_memory_bytes(&largest));
    }
    return bytes;
}

static shc_status allocate(const contest *match, const sweep_options *options, void **memory)
{
    size_t bytes = memory_bytes(match, options);
    if (options->shared) {
        return shc_mem_alloc(match->job.comm, bytes, memory);
    }
    *memory = aligned_alloc(PAGE_BYTES, bytes);
    return *memory != NULL
               ? SHC_OK
               : shc_fail(SHC_ERR_MEMORY, "out of memory for %zu bytes: lower --max", bytes);
}

/* Returns the wrong elements. */
static uint64_t fill_table(sweep_table *table, void *memory)
{
    const sweep_options *options = table->options;
    bool prints = table->match->job.rank == 0 && !table->match->options.json;
    uint64_t wrong = 0;
    if (prints) {
        sweep_print_heading(table);
    }
    for (size_t bytes = options->min_bytes; bytes <= options->max_bytes; bytes *= options->factor) {
        bench_call call = call_describe(table->match, table->collective, options->in_place, bytes);
        if (table->row_count > 0 && table->rows[table->row_count - 1].bytes == call_bytes(&call)) {
            continue; /* both were below one element for each rank */
        }
        call_place(&call, memory);
        sweep_row *row = &table->rows[table->row_count++];
        wrong += measure(table, &call, row);
        if (prints) {
            sweep_print_row(table, row);
        }
    }
    if (prints) {
        sweep_print_summary(table);
    }
    return wrong;
}

/* Splits use their parent's connections, so all entrants meet the same network. */
static void open_forced(const contest *match, const sweep_options *options, shc_comm **comms)
{
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        if (options->forced[id]) {
            char setting[32];
            snprintf(setting, sizeof setting, "SHC_ALGORITHM=%s", shc_algorithm_name(id));
            const char *const settings[] = {setting, NULL};
            shc_config config = SHC_CONFIG_INIT;
            config.name = shc_algorithm_name(id);
            config.settings = settings;
            job_require(&match->job, shc_comm_split(match->job.comm, 0, 0, &config, &comms[id]));
        }
    }
}

static int run(contest *match, const sweep_options *options)
{
    /* Every call here is blocking, and a higher level would slow MPI. */
    contest_start(match, MPI_THREAD_SINGLE, options->op);
    size_t temporary_bytes =
        contest_has(match, SIDE_MPI) ? MPI_TEMPORARIES * options->max_bytes : 0;
    contest_require_memory(match, (double)(memory_bytes(match, options) + temporary_bytes),
                           "the sweep", "lower --max");
    void *memory = NULL;
    job_require(&match->job, allocate(match, options, &memory));
    if (match->job.rank == 0 && !match->options.json) {
        sweep_print_intro(match, options);
    }
    shc_comm *forced_comms[SHC_ALGORITHM_END] = {NULL};
    open_forced(match, options, forced_comms);
    sweep_table tables[SHC_CORE_COLLECTIVES];
    uint64_t wrong = 0;
    for (int i = 0; i < options->collective_count; i++) {
        tables[i] = (sweep_table){.match = match,
                                  .options = options,
                                  .forced_comms = forced_comms,
                                  .collective = options->collectives[i]};
        wrong += fill_table(&tables[i], memory);
    }
    if (match->job.rank == 0 && match->options.json) {
        sweep_print_json(tables, wrong);
    }
    for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
        job_require(&match->job, shc_comm_destroy(forced_comms[id]));
    }
    if (options->shared) {
        job_require(&match->job, shc_mem_free(match->job.comm, memory));
    } else {
        free(memory);
    }
    return contest_finish(match, wrong);
}

static bool is_named(const sweep_options *options, shc_collective collective)
{
    for (int i = 0; i < options->collective_count; i++) {
        if (options->collectives[i] == collective) {
            return true;
        }
    }
    return false;
}

static shc_status parse_collective(const option_row *row, const char *text)
{
    const char *names[SHC_CORE_COLLECTIVES + 1] = {NULL};
    for (shc_collective each = 0; each < SHC_CORE_COLLECTIVES; each++) {
        names[each] = shc_collective_name(each);
    }
    int named = 0;
    SHC_TRY(
        option_choice(&(option_row){.name = row->name, .target = &named, .choices = names}, text));
    sweep_options *options = row->target;
    if (is_named(options, (shc_collective)named)) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is named twice", names[named]);
    }
    options->collectives[options->collective_count++] = (shc_collective)named;
    return SHC_OK;
}

static shc_status parse_algorithms(const option_row *row, const char *text)
{
    bool *forced = row->target;
    memset(forced, 0, SHC_ALGORITHM_END * sizeof *forced);
    const char *word = text;
    do {
        size_t length = strcspn(word, ",");
        bool known = false;
        for (shc_algorithm_id id = SHC_ALGORITHM_DIRECT; id < SHC_ALGORITHM_END; id++) {
            const char *name = shc_algorithm_name(id);
            if (strcmp(text, "all") == 0 ||
                (strlen(name) == length && strncmp(word, name, length) == 0)) {
                forced[id] = known = true;
            }
        }
        if (!known) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "%s is \"%.80s\": it must be all, or some of direct, ring, hier and "
                            "log with commas between",
                            row->name, text);
        }
        word += length;
    } while (*word++ == ',');
    return SHC_OK;
}

/* A default gives way to the other end of the range. */
static shc_status complete_options(const contest *match, sweep_options *options)
{
    if (options->batch_ms != 0 && options->iterations != 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "--batch-ms and --iterations both set the size of a batch: give only one");
    }
    if (sweep_forces_any(options) && (options->shared || !contest_has(match, SIDE_SHARDCOLL))) {
        return shc_fail(SHC_ERR_ARGUMENT, "--algorithms cannot go with %s",
                        options->shared ? "--shared, whose memory belongs to one communicator"
                                        : "--only mpi");
    }
    if (options->copies && (options->in_place || is_named(options, SHC_BROADCAST))) {
        return shc_fail(SHC_ERR_ARGUMENT, "--copy needs an input and an output: it cannot go with "
                                          "--in-place or broadcast");
    }
    if (options->batch_ms == 0) {
        options->batch_ms = DEFAULT_BATCH_MS;
    }
    if (options->collective_count == 0) {
        options->collectives[options->collective_count++] = SHC_REDUCE_SCATTER;
        options->collectives[options->collective_count++] = SHC_ALL_GATHER;
    }
    if (options->max_bytes == 0) {
        options->max_bytes = shc_max(64 << 20, options->min_bytes);
    }
    if (options->min_bytes == 0) {
        options->min_bytes = shc_min(16 << 10, options->max_bytes);
    }
    if (options->min_bytes > options->max_bytes) {
        return shc_fail(SHC_ERR_ARGUMENT, "--min is %zu bytes, which is more than --max, %zu",
                        options->min_bytes, options->max_bytes);
    }
    if (contest_has(match, SIDE_MPI) &&
        options->max_bytes / shc_dtype_size(match->options.dtype) > INT_MAX) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "MPI counts at most %d elements: lower --max, or add --only shardcoll",
                        INT_MAX);
    }
    return SHC_OK;
}

static const char description[] =
    "Times collectives over a range of sizes, beside the MPI library's own calls on the same "
    "buffers, and checks the results of both. Start it with mpirun. A size is that of the whole "
    "unsharded buffer.\n"
    "A COLLECTIVE is reduce_scatter, all_gather, all_reduce or broadcast; the default is the first "
    "two. `shardcoll bench step --help` describes the benchmark of a whole training step, and "
    "`shardcoll bench diagnostics --help` that of the diagnostics.";

int bench_sweep(int argc, char **argv)
{
    contest match = {.options = {.dtype = SHC_F32, .only = SIDE_COUNT}};
    sweep_options options = {.factor = 2, .op = SHC_SUM, .rounds = 5};
    const option_row rows[] = {
        {"--min", "SIZE", "the first size (16K)", option_size, &options.min_bytes, .least = 1},
        {"--max", "SIZE", "no size is larger (64M)", option_size, &options.max_bytes, .least = 1},
        {"--factor", "N", "from one size to the next (2)", option_number, &options.factor,
         .least = 2, .most = 1024},
        {"--dtype", "DTYPE", "f32 (the default), f64, bf16, f16, i8, u8, i32 or i64", option_dtype,
         .target = &match.options.dtype},
        {"--op", "OP", "sum (the default), avg, min, max or prod", option_op,
         .target = &options.op},
        {"--in-place", NULL, "use one buffer for input and output", option_flag,
         .target = &options.in_place},
        {"--shared", NULL, "take the buffers from shc_mem_alloc()", option_flag,
         .target = &options.shared},
        {"--copy", NULL, "also time a local copy into the output", option_flag,
         .target = &options.copies},
        {"--rounds", "N", "timed batches for each side and size (5)", option_number,
         &options.rounds, .least = 1, .most = SWEEP_MAX_ROUNDS},
        {"--batch-ms", "N", "fit the calls in a batch to this time (40)", option_number,
         &options.batch_ms, .least = 1, .most = 60000},
        {"--iterations", "N", "or fix the calls in a batch", option_number, &options.iterations,
         .least = 1, .most = MAX_ITERATIONS},
        {"--link-rate", "RATE", "each host's link, such as 1gbit: compare with the wire's time",
         option_rate, .target = &options.link_bytes_per_s},
        {"--algorithms", "LIST", "also time these, each forced: all, or such as ring,hier",
         parse_algorithms, .target = options.forced},
        contest_only_option(&match.options),
        contest_json_option(&match.options),
    };
    const option_row operand = {
        .name = "a collective", .parse = parse_collective, .target = &options};
    const option_table table = {
        "bench", "[COLLECTIVE...] [OPTION...]", description, rows, SHC_COUNT_OF(rows), &operand};
    int exit_status;
    if (!options_parse(&table, argc, argv, &exit_status)) {
        return exit_status;
    }
    return complete_options(&match, &options) == SHC_OK ? run(&match, &options)
                                                        : command_fail(EXIT_USAGE);
}
