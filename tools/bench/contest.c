/* The job, the clock and the memory check that both benchmarks share. */
#include "bench/contest.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/dtype.h"
#include "base/error.h"
#include "bench/host.h"
#include "engine/open.h"

const char *const side_keys[] = {"shardcoll", "mpi", NULL};
const char *const side_titles[] = {"shardcoll", "MPI"};

option_row contest_only_option(contest_options *options)
{
    return (option_row){.name = "--only",
                        .value = "SIDE",
                        .help = "run only shardcoll, or only mpi",
                        .parse = option_choice,
                        .target = &options->only,
                        .choices = side_keys};
}

option_row contest_json_option(contest_options *options)
{
    return (option_row){
        .name = "--json", .help = "print JSON", .parse = option_flag, .target = &options->json};
}

void contest_start(contest *match, int thread_level, shc_op op)
{
    mpi_job *job = &match->job;
    job_start(job, thread_level);
    match->placement = shc_comm_placement(job->comm);
    match->malloc_is_tuned = baseline_tune_malloc();
    const shc_kernel *kernel;
    job_require(job, shc_kernel_choose(shc_comm_settings(job->comm)->kernel, &kernel));
    baseline_open(&match->arithmetic, kernel, match->options.dtype, op);
}

int contest_finish(contest *match, uint64_t wrong_elements)
{
    if (wrong_elements > 0 && match->job.rank == 0) {
        fflush(stdout);
        shc_warn("the check failed: %s wrong element%s", format_count(wrong_elements).text,
                 wrong_elements == 1 ? "" : "s");
    }
    baseline_close(&match->arithmetic);
    job_finish(&match->job);
    return wrong_elements == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

void contest_require_memory(contest *match, double bytes, const char *what, const char *remedy)
{
    int rank = match->job.rank;
    int local_ranks = match->placement->hosts[match->placement->seats[rank].host].size;
    double available = host_available_bytes();
    struct {
        double shortage_bytes;
        int rank;
    } worst = {isnan(available) ? 0 : bytes * local_ranks - available, rank};
    MPI_Allreduce(MPI_IN_PLACE, &worst, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    if (worst.shortage_bytes <= 0) {
        return;
    }
    if (worst.rank == rank) {
        shc_warn("%s needs about %s on host %s (%d x %s), where %s is available: %s", what,
                 format_bytes(bytes * local_ranks).text,
                 format_name(match->placement->locations[rank].host_name).text, local_ranks,
                 format_bytes(bytes).text, format_bytes(available).text, remedy);
    }
    contest_finish(match, 0);
    exit(EXIT_FAILURE);
}

void contest_meet(const contest *match, side_id side)
{
    if (side == SIDE_SHARDCOLL) {
        job_require(&match->job, shc_barrier(match->job.comm, NULL));
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* One rank of each host reads its counters. */
static double sent_bytes(const contest *match)
{
    if (match->placement->host_count == 1) {
        return NAN;
    }
    return match->placement->seats[match->job.rank].local == 0 ? host_sent_bytes(HOST_INTERFACES)
                                                               : 0;
}

stopwatch contest_start_clock(const contest *match, side_id side)
{
    stopwatch watch = {.side = side, .sent_before_bytes = sent_bytes(match)};
    /* Ranks come from anywhere to the first barrier, and leave the second closer together. */
    contest_meet(match, side);
    contest_meet(match, side);
    watch.start_ns = shc_now_ns();
    return watch;
}

/* The closing barrier is on the clock. The rank that started first has then timed everyone's work,
 * and no side gains from ranks that start late and find their data waiting. */
interval contest_stop_clock(const contest *match, const stopwatch *watch)
{
    contest_meet(match, watch->side);
    double seconds = shc_seconds(shc_now_ns() - watch->start_ns);
    contest_meet(match, watch->side);
    double sent = sent_bytes(match) - watch->sent_before_bytes;
    double most[] = {seconds, isnan(sent) ? INFINITY : sent};
    MPI_Allreduce(MPI_IN_PLACE, most, SHC_COUNT_OF(most), MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return (interval){most[0], isinf(most[1]) ? NAN : most[1]};
}

static int compare_seconds(const void *left, const void *right)
{
    double difference = ((const interval *)left)->seconds - ((const interval *)right)->seconds;
    return (difference > 0) - (difference < 0);
}

static int compare_sent(const void *left, const void *right)
{
    double difference =
        ((const interval *)left)->sent_bytes - ((const interval *)right)->sent_bytes;
    return (difference > 0) - (difference < 0);
}

interval median_interval(interval *intervals, size_t count)
{
    const interval *lower = &intervals[(count - 1) / 2];
    const interval *upper = &intervals[count / 2];
    qsort(intervals, count, sizeof *intervals, compare_sent);
    double sent = (lower->sent_bytes + upper->sent_bytes) / 2;
    qsort(intervals, count, sizeof *intervals, compare_seconds);
    return (interval){(lower->seconds + upper->seconds) / 2, sent};
}

static const char *thread_level_name(void)
{
    int level;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE     ? "MPI_THREAD_MULTIPLE"
           : level == MPI_THREAD_SERIALIZED ? "MPI_THREAD_SERIALIZED"
           : level == MPI_THREAD_FUNNELED   ? "MPI_THREAD_FUNNELED"
                                            : "MPI_THREAD_SINGLE";
}

void contest_print(const contest *match)
{
    int hosts = match->placement->host_count;
    const char *kernel = match->arithmetic.kernel->name;
    printf("Job       %d rank%s on %d host%s; shardcoll %s with the %s kernel\n", match->job.ranks,
           match->job.ranks == 1 ? "" : "s", hosts, hosts == 1 ? "" : "s", shc_version(), kernel);
    if (hosts > 1) {
        printf("Transport %s, between shardcoll's hosts\n", job_transport(&match->job));
    }
    if (!contest_has(match, SIDE_MPI)) {
        return;
    }
    printf("Baseline  %s at %s", baseline_library().text, thread_level_name());
    if (shc_dtype_is_half(match->options.dtype)) {
        printf(", with that kernel for %s", shc_dtype_name(match->options.dtype));
    }
    printf("\n          %s\n", match->malloc_is_tuned
                                   ? "malloc keeps its memory (M_MMAP_MAX=0, M_TRIM_THRESHOLD=-1)"
                                   : "malloc could not be tuned, which may slow MPI");
}

json_object *contest_document(const contest *match, const char *benchmark)
{
    json_object *document = document_create();
    put_text(document, "benchmark", benchmark);
    put_text(document, "version", shc_version());
    put_integer(document, "ranks", match->job.ranks);
    put_integer(document, "hosts", match->placement->host_count);
    put_text(document, "transport", job_transport(&match->job));
    put_text(document, "kernel", match->arithmetic.kernel->name);
    put_text(document, "mpi_library", baseline_library().text);
    put_text(document, "mpi_thread_level", thread_level_name());
    put_flag(document, "malloc_tuned", match->malloc_is_tuned);
    put_text(document, "dtype", shc_dtype_name(match->options.dtype));
    put_text(document, "op", shc_op_name(match->arithmetic.op));
    return document;
}
