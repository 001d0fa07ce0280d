/* The step's plan and results, as text and as JSON. */
#include <math.h>
#include <stdio.h>

#include "base/dtype.h"
#include "bench/step.h"

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

void step_print_plan(const step_bench *bench)
{
    const step_plan *plan = &bench->plan;
    const parameter_list *list = plan->list;
    double element_bytes = (double)shc_dtype_size(plan->dtype);
    double model_bytes = (double)list->elements * element_bytes;
    double sharded_bytes = model_bytes - (double)plan->persistent_elements * element_bytes;
    contest_print(&bench->match);
    printf("Model     %s: %d tensor%s, %s elements, %s as %s\n", format_name(bench->source).text,
           list->count, plural((size_t)list->count), format_count(list->elements).text,
           format_bytes(model_bytes).text, shc_dtype_name(plan->dtype));
    printf("Groups    %d, released after each use; the largest gather is \"%s\", %s\n",
           list->group_count, format_name(list->groups[plan->largest_group].name).text,
           format_bytes((double)plan->groups[plan->largest_group].sharded_bytes).text);
    printf("Resident  %d tensor%s of at most %s elements, %s elements in all\n",
           plan->persistent_parameters, plural((size_t)plan->persistent_parameters),
           format_count(plan->config.parameter_persistence_elements).text,
           format_count(plan->persistent_elements).text);
    if (plan->config.host_copy_bytes > 0) {
        printf("Copies    a host's ranks share %s; on either side, %s may stay for the backward "
               "pass\n",
               format_bytes((double)plan->config.host_copy_bytes).text,
               format_bytes((double)plan->kept_bytes).text);
    }
    printf("Buckets   %d, of whole groups up to %s bytes\n", plan->buckets,
           format_count(plan->config.bucket_bytes).text);
    printf("Step      every rank needs %s of sharded values twice, and sums %s of gradients\n\n",
           format_bytes(sharded_bytes).text, format_bytes(model_bytes).text);
    fflush(stdout);
}

static double speedup(const step_bench *bench)
{
    const step_result *results = bench->results;
    return bench->match.options.only == SIDE_COUNT
               ? results[SIDE_MPI].median.seconds / results[SIDE_SHARDCOLL].median.seconds
               : NAN;
}

/* 1 if a sleeping step takes no longer than its sleep, and 0 if the two times add up. */
static double hidden_fraction(const step_result *result)
{
    return 2 - result->overlapped_seconds / result->median.seconds;
}

typedef enum result_line {
    LINE_GATHERED,
    LINE_GRADIENTS,
    LINE_WRONG,
    LINE_MEDIAN,
    LINE_FASTEST,
    LINE_SLOWEST,
    LINE_OVERLAPPED,
    LINE_HIDDEN,
    LINE_MEMORY,
    LINE_SENT,
    LINE_COUNT
} result_line;

static short_text format_known_bytes(double bytes)
{
    return isnan(bytes) ? (short_text){"unknown"} : format_bytes(bytes);
}

static short_text format_percentage(double fraction)
{
    short_text text;
    snprintf(text.text, sizeof text.text, "%.1f%%", 100 * fraction);
    return text;
}

static bool has_line(const step_bench *bench, result_line line)
{
    if (line == LINE_OVERLAPPED || line == LINE_HIDDEN) {
        return bench->measures_overlap;
    }
    return line != LINE_SENT || bench->match.placement->host_count > 1;
}

static short_text format_cell(const step_bench *bench, result_line line, const step_result *result)
{
    switch (line) {
    case LINE_GATHERED:
        return format_count(result->gathered.checked);
    case LINE_GRADIENTS:
        return format_count(result->gradients.checked);
    case LINE_WRONG:
        return format_count(result->gathered.wrong + result->gradients.wrong);
    case LINE_MEDIAN:
        return format_seconds(result->median.seconds);
    case LINE_FASTEST:
        return format_seconds(result->steps[0].seconds);
    case LINE_SLOWEST:
        return format_seconds(result->steps[bench->timed_steps - 1].seconds);
    case LINE_OVERLAPPED:
        return format_seconds(result->overlapped_seconds);
    case LINE_HIDDEN:
        return format_percentage(hidden_fraction(result));
    case LINE_MEMORY:
        return format_known_bytes(result->peak_bytes);
    default:
        return format_known_bytes(result->median.sent_bytes);
    }
}

static void print_table(const step_bench *bench)
{
    static const char *const labels[] = {
        [LINE_GATHERED] = "gathered values checked",
        [LINE_GRADIENTS] = "reduced gradients checked",
        [LINE_WRONG] = "wrong",
        [LINE_MEDIAN] = "time of a step: median",
        [LINE_FASTEST] = "                fastest",
        [LINE_SLOWEST] = "                slowest",
        [LINE_OVERLAPPED] = "with a sleep as long as the median",
        [LINE_HIDDEN] = "communication hidden by the sleep",
        [LINE_MEMORY] = "peak memory of all ranks (PSS)",
        [LINE_SENT] = "sent in a step, by the busiest host",
    };
    printf("\n%36s", "");
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (contest_has(&bench->match, side)) {
            printf(" %18s", side_titles[side]);
        }
    }
    for (result_line line = 0; line < LINE_COUNT; line++) {
        if (!has_line(bench, line)) {
            continue;
        }
        printf("\n%-36s", labels[line]);
        for (side_id side = 0; side < SIDE_COUNT; side++) {
            if (contest_has(&bench->match, side)) {
                printf(" %18s", format_cell(bench, line, &bench->results[side]).text);
            }
        }
    }
    printf("\n\n");
}

void step_print_results(const step_bench *bench)
{
    print_table(bench);
    print_wrapped("A timed step makes all the calls of a checked one, and touches one element in "
                  "every 4 KiB. It lasts until the slowest rank ends.",
                  0, 0);
    if (contest_has(&bench->match, SIDE_SHARDCOLL)) {
        const step_result *ours = &bench->results[SIDE_SHARDCOLL];
        printf("Diagnostics take %.2g%% of a rank's step: %.0f recorded calls, and its watchdog.\n",
               100 * ours->diagnostics_seconds / ours->median.seconds, ours->recorded_calls);
    }
    if (contest_has(&bench->match, SIDE_MPI)) {
        printf("MPI reduced with %s, the faster of its two calls here.\n",
               bench->results[SIDE_MPI].reduction_name);
    }
    if (contest_has(&bench->match, SIDE_MPI) && bench->measures_overlap) {
        printf("MPI's calls block, so it makes no attempt to hide them.\n");
    }
    if (!isnan(speedup(bench))) {
        printf("\nshardcoll is %.2fx as fast as MPI.\n", speedup(bench));
    }
}

static void put_plan(json_object *object, const step_bench *bench)
{
    const step_plan *plan = &bench->plan;
    put_text(object, "model", bench->source);
    put_integer(object, "tensors", plan->list->count);
    put_integer(object, "elements", (int64_t)plan->list->elements);
    put_integer(object, "persistence_threshold",
                (int64_t)plan->config.parameter_persistence_elements);
    put_integer(object, "persistent_tensors", plan->persistent_parameters);
    put_integer(object, "persistent_elements", (int64_t)plan->persistent_elements);
    put_integer(object, "bucket_bytes", (int64_t)plan->config.bucket_bytes);
    put_integer(object, "host_copy_bytes", (int64_t)plan->config.host_copy_bytes);
    put_integer(object, "kept_bytes", (int64_t)plan->kept_bytes);
    put_integer(object, "buckets", plan->buckets);
    json_object *groups = put_array(object, "groups");
    for (int i = 0; i < plan->list->group_count; i++) {
        json_object *group = put_object(groups, NULL);
        put_text(group, "name", plan->list->groups[i].name);
        put_integer(group, "sharded_bytes", (int64_t)plan->groups[i].sharded_bytes);
        put_integer(group, "gradient_bytes", (int64_t)plan->groups[i].gradient_bytes);
        put_integer(group, "bucket", plan->groups[i].bucket);
    }
}

static void put_tally(json_object *object, const step_tally *tally)
{
    put_integer(object, "checked", (int64_t)tally->checked);
    put_integer(object, "wrong", (int64_t)tally->wrong);
}

static void put_result(json_object *object, const step_bench *bench, const step_result *result)
{
    put_tally(put_object(object, "gathered"), &result->gathered);
    put_tally(put_object(object, "gradients"), &result->gradients);
    if (result->reduction_name != NULL) {
        put_text(object, "reduction", result->reduction_name);
    }
    if (result == &bench->results[SIDE_SHARDCOLL]) {
        put_real(object, "recorded_calls", result->recorded_calls);
        put_real(object, "diagnostics_seconds", result->diagnostics_seconds);
    }
    put_real(object, "seconds", result->median.seconds);
    put_real(object, "fastest_seconds", result->steps[0].seconds);
    put_real(object, "slowest_seconds", result->steps[bench->timed_steps - 1].seconds);
    put_real(object, "overlapped_seconds", result->overlapped_seconds);
    put_real(object, "hidden_fraction", hidden_fraction(result));
    put_real(object, "peak_memory_bytes", result->peak_bytes);
    put_real(object, "sent_bytes", result->median.sent_bytes);
}

void step_print_json(const step_bench *bench, uint64_t wrong)
{
    json_object *document = contest_document(&bench->match, "step");
    put_plan(put_object(document, "plan"), bench);
    put_integer(document, "checked_steps", STEP_CHECKED_STEPS);
    put_integer(document, "timed_steps", (int64_t)bench->timed_steps);
    for (side_id side = 0; side < SIDE_COUNT; side++) {
        if (contest_has(&bench->match, side)) {
            put_result(put_object(document, side_keys[side]), bench, &bench->results[side]);
        }
    }
    put_real(document, "speedup", speedup(bench));
    put_integer(document, "wrong_elements", (int64_t)wrong);
    document_print(document);
}
