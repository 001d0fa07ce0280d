/* Drives the step on one side. Checked steps come first: they write and check every element, and
 * warm the side up. Timed steps make the same calls, but touch only one element in each page, so
 * that neither side is timed while it waits for a rank that is filling or checking. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/error.h"
#include "bench/host.h"
#include "bench/pattern.h"
#include "bench/progress.h"
#include "bench/recording.h"
#include "bench/step.h"
#include "engine/open.h"

enum {
    PAGE_BYTES = 4096
};

typedef struct step_driver {
    const step_bench *bench;
    const parameter_list *list;
    const step_side *side;
    const char *title;
    void *model;
    step_result *result;
    progress_line progress;
    value_pattern values;
    value_pattern gradients;
    uint64_t step; /* of the values in the shards; timed steps leave them as they are */
    bool is_timed;
    double compute_seconds; /* for which a step sleeps */
    shc_upkeep upkeep;      /* in the timed steps */
} step_driver;

static pattern_range whole_parameter(const step_driver *driver, int parameter)
{
    return (pattern_range){.stream = (uint64_t)parameter,
                           .step = driver->step,
                           .elements = driver->list->entries[parameter].elements};
}

/* A timed step visits one element in each page, and a checked step all of them in one go. */
static size_t visit_stride(const step_driver *driver, pattern_range *range)
{
    size_t elements = range->elements;
    range->elements = driver->is_timed ? 1 : elements;
    return driver->is_timed ? PAGE_BYTES / driver->values.element_bytes : elements;
}

static void write_values(const step_driver *driver, const value_pattern *pattern,
                         pattern_range range, char *data)
{
    pattern_range part = range;
    size_t stride = visit_stride(driver, &part);
    for (size_t at = 0; at < range.elements; at += stride) {
        part.first = range.first + at;
        pattern_fill(pattern, part, data + at * pattern->element_bytes);
    }
}

static void check_values(const step_driver *driver, const value_pattern *pattern,
                         pattern_range range, const char *data, step_tally *tally)
{
    pattern_range part = range;
    size_t stride = visit_stride(driver, &part);
    uint64_t wrong = 0;
    for (size_t at = 0; at < range.elements; at += stride) {
        part.first = range.first + at;
        wrong += pattern_count_wrong(pattern, part, data + at * pattern->element_bytes);
    }
    if (wrong > 0 && tally->wrong == 0) {
        shc_warn("rank %d: %s: wrong elements in the %s of \"%s\": %" PRIu64 " of %zu",
                 driver->bench->match.job.rank, driver->title,
                 pattern == &driver->values ? "gathered copy" : "reduced gradient",
                 format_name(driver->list->entries[range.stream].name).text, wrong, range.elements);
    }
    tally->wrong += wrong;
    tally->checked += driver->is_timed ? 0 : range.elements;
}

static void sample_memory(step_driver *driver)
{
    driver->result->peak_bytes = fmax(driver->result->peak_bytes, host_proportional_bytes());
}

static shc_status use_parameter(step_driver *driver, int parameter, bool is_backward)
{
    pattern_range range = whole_parameter(driver, parameter);
    const void *data;
    SHC_TRY(driver->side->data(driver->model, parameter, &data));
    check_values(driver, &driver->values, range, data, &driver->result->gathered);
    if (is_backward) {
        void *gradient;
        SHC_TRY(driver->side->gradient(driver->model, parameter, &gradient));
        write_values(driver, &driver->gradients, range, gradient);
    }
    return SHC_OK;
}

/* A group's part of the computation goes by its elements, and the backward pass takes twice as long
 * as the forward. Oversleeping counts as communication that was not hidden. */
static void stand_in_for_compute(const step_driver *driver, const parameter_group *group,
                                 bool is_backward)
{
    if (driver->compute_seconds == 0) {
        return;
    }
    size_t elements = 0;
    for (int parameter = group->first; parameter < group->end; parameter++) {
        elements += driver->list->entries[parameter].elements;
    }
    double part = (double)elements / (double)driver->list->elements * (is_backward ? 2 : 1) / 3;
    struct timespec left =
        shc_timespec((uint64_t)ceil(part * driver->compute_seconds * (double)SHC_SECOND));
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

static shc_status run_pass(step_driver *driver, bool is_backward)
{
    const step_side *side = driver->side;
    int groups = driver->list->group_count;
    int direction = is_backward ? -1 : 1;
    for (int done = 0; done < groups; done++) {
        int group = is_backward ? groups - 1 - done : done;
        SHC_TRY(side->acquire(driver->model, group));
        if (done + 1 < groups) {
            SHC_TRY(side->prefetch(driver->model, group + direction));
        }
        const parameter_group *members = &driver->list->groups[group];
        for (int parameter = members->first; parameter < members->end; parameter++) {
            SHC_TRY(use_parameter(driver, parameter, is_backward));
        }
        stand_in_for_compute(driver, members, is_backward);
        if (!driver->is_timed && group == driver->bench->plan.largest_group) {
            sample_memory(driver);
        }
        if (is_backward) {
            SHC_TRY(side->submit_gradients(driver->model, group));
        }
        SHC_TRY(side->release(driver->model, group));
        if (!driver->is_timed) {
            progress_update(&driver->progress, "%s: checked step %" PRIu64 ", %s: %d of %d groups",
                            driver->title, driver->step, is_backward ? "backward" : "forward",
                            done + 1, groups);
        }
    }
    return SHC_OK;
}

/* Checks the gradient that this rank owns, if there has been a step, and writes the next values. */
static shc_status update_parameter(step_driver *driver, int parameter, uint64_t next_step)
{
    bool more = true;
    for (int run = 0; more; run++) {
        shc_span span = SHC_SPAN_INIT;
        SHC_TRY(driver->side->parameter_span(driver->model, parameter, run, &span, &more));
        pattern_range range = {(uint64_t)parameter, driver->step, span.first, span.elements};
        if (driver->step > 0 && !driver->is_timed) {
            check_values(driver, &driver->gradients, range, span.gradient,
                         &driver->result->gradients);
        }
        range.step = next_step;
        write_values(driver, &driver->values, range, span.data);
    }
    return SHC_OK;
}

static shc_status update(step_driver *driver)
{
    uint64_t next_step = driver->step + !driver->is_timed;
    SHC_TRY(driver->side->begin_update(driver->model));
    for (int parameter = 0; parameter < driver->list->count; parameter++) {
        SHC_TRY(update_parameter(driver, parameter, next_step));
    }
    driver->step = next_step;
    return driver->side->end_update(driver->model);
}

static shc_status run_step(step_driver *driver)
{
    SHC_TRY(run_pass(driver, /*is_backward=*/false));
    SHC_TRY(run_pass(driver, /*is_backward=*/true));
    return update(driver);
}

static shc_status time_steps(step_driver *driver, side_id side, const char *kind, interval *steps)
{
    const step_bench *bench = driver->bench;
    for (size_t step = 0; step < bench->timed_steps; step++) {
        progress_update(&driver->progress, "%s: %s step %zu of %zu", driver->title, kind, step + 1,
                        bench->timed_steps);
        stopwatch watch = contest_start_clock(&bench->match, side);
        SHC_TRY(run_step(driver));
        steps[step] = contest_stop_clock(&bench->match, &watch);
    }
    progress_done(&driver->progress, "%s: ran %zu %s step%s", driver->title, bench->timed_steps,
                  kind, bench->timed_steps == 1 ? "" : "s");
    return SHC_OK;
}

static shc_status time_overlap(step_driver *driver, side_id side)
{
    interval steps[STEP_MAX_TIMED_STEPS];
    driver->compute_seconds = driver->result->median.seconds;
    SHC_TRY(time_steps(driver, side, "sleeping", steps));
    driver->result->overlapped_seconds = median_interval(steps, driver->bench->timed_steps).seconds;
    return SHC_OK;
}

static shc_status run_all_steps(step_driver *driver, side_id side)
{
    const step_bench *bench = driver->bench;
    SHC_TRY(driver->side->create(&bench->match, &bench->plan, &driver->model));
    if (driver->side->reduction_name != NULL) {
        driver->result->reduction_name = driver->side->reduction_name(driver->model);
    }
    SHC_TRY(update(driver));
    for (int step = 0; step < STEP_CHECKED_STEPS; step++) {
        SHC_TRY(run_step(driver));
        sample_memory(driver);
    }
    progress_done(&driver->progress, "%s: ran %d checked steps", driver->title, STEP_CHECKED_STEPS);
    driver->is_timed = true;
    shc_upkeep before = shc_comm_upkeep(bench->match.job.comm);
    SHC_TRY(time_steps(driver, side, "timed", driver->result->steps));
    shc_upkeep after = shc_comm_upkeep(bench->match.job.comm);
    driver->upkeep = (shc_upkeep){after.recorded_calls - before.recorded_calls,
                                  after.watchdog_cpu_ns - before.watchdog_cpu_ns};
    driver->result->median = median_interval(driver->result->steps, bench->timed_steps);
    SHC_TRY(bench->measures_overlap ? time_overlap(driver, side) : SHC_OK);
    /* A rank that unmapped shared pages early would leave its share of them to the others. */
    sample_memory(driver);
    contest_meet(&bench->match, side);
    return driver->side->destroy(driver->model);
}

static void sum_tally(step_tally *tally)
{
    MPI_Allreduce(MPI_IN_PLACE, &tally->checked, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &tally->wrong, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
}

/* A call is too quick to time where it happens, so rank 0 times many and the ranks count theirs. */
static void price_diagnostics(const step_driver *driver)
{
    const mpi_job *job = &driver->bench->match.job;
    double steps = (double)job->ranks * (double)driver->bench->timed_steps;
    double means[] = {(double)driver->upkeep.recorded_calls / steps,
                      shc_seconds(driver->upkeep.watchdog_cpu_ns) / steps};
    MPI_Allreduce(MPI_IN_PLACE, means, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    recording_cost cost = {0};
    job_require(job, job->rank == 0 ? recording_measure(&cost) : SHC_OK);
    contest_meet(&driver->bench->match, SIDE_SHARDCOLL);
    driver->result->recorded_calls = means[0];
    driver->result->diagnostics_seconds = means[0] * cost.queued_seconds + means[1];
}

void step_run(step_bench *bench, side_id side)
{
    const mpi_job *job = &bench->match.job;
    step_result *result = &bench->results[side];
    step_driver driver = {.bench = bench,
                          .list = bench->plan.list,
                          .side = side == SIDE_SHARDCOLL ? &step_on_shardcoll : &step_on_mpi,
                          .title = side_titles[side],
                          .result = result,
                          .progress = progress_begin(job->rank == 0)};
    pattern_init_moved(&driver.values, bench->plan.dtype);
    pattern_init_reduced(&driver.gradients, bench->plan.dtype, SHC_SUM, job->rank, job->ranks);
    result->peak_bytes = result->overlapped_seconds = NAN;
    job_require(job, run_all_steps(&driver, side));

    if (side == SIDE_SHARDCOLL) {
        price_diagnostics(&driver);
    }
    MPI_Allreduce(MPI_IN_PLACE, &result->peak_bytes, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    sum_tally(&result->gathered);
    sum_tally(&result->gradients);
    /* The spans come from the side under test. If they do not add up to the model, the elements
     * that nobody owns, or that two ranks own, are wrong. */
    uint64_t due = STEP_CHECKED_STEPS * (uint64_t)driver.list->elements;
    uint64_t checked = result->gradients.checked;
    result->gradients.wrong += due > checked ? due - checked : checked - due;
}
