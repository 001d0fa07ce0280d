/* A plan for people. Names come last in a line, since they can be long. */
#include <stdio.h>

#include "base/dtype.h"
#include "output.h"
#include "plan/report.h"

enum {
    MOST_ROWS = 12
};

static short_text size_of(uint64_t bytes)
{
    return format_bytes((double)bytes);
}

static short_text counted(uint64_t count, const char *noun)
{
    short_text result;
    snprintf(result.text, sizeof result.text, "%.32s %s%s", format_count(count).text, noun,
             count == 1 ? "" : "s");
    return result;
}

static void print_subject(const plan_report *report)
{
    const plan_sources *sources = &report->sources;
    const shc_declaration *declaration = &report->subject.declaration;
    const shc_model_config *config = &declaration->config;
    const plan_sample *sample = &report->sample;
    printf("Model   %s\n", format_name(sources->model).text);
    printf("        %s of %s, in %s\n", counted(declaration->parameter_count, "tensor").text,
           counted(declaration->elements, "element").text,
           counted(declaration->group_count, "group").text);
    printf("Config  %s\n",
           sources->config != NULL ? format_name(sources->config).text : "the library's defaults");
    printf("        stage %d, %s, %s", config->stage, shc_dtype_name(config->dtype),
           counted(config->accumulation_steps, "accumulation step").text);
    if (sources->config != NULL && report->subject.hidden_size > 0) {
        printf(", hidden size %zu%s", report->subject.hidden_size,
               sources->hidden_size > 0 ? "" : " (guessed)");
    }
    printf("\nJob     %s on %s: %s of %s\n", counted(sample->job->ranks, "rank").text,
           counted(sample->job->host_count, "host").text, counted(sample->replicas, "replica").text,
           counted(sample->shard_ranks, "shard").text);
    if (sample->host_count < sample->job->host_count) {
        printf("        figures are from %s\n",
               sample->host_count == 1 ? "the first host" : "a largest host and a smallest");
    }
}

static void print_persistence(const plan_report *report)
{
    const plan_subject *subject = &report->subject;
    const shc_model_config *config = &subject->declaration.config;
    const shc_layout *layout = &report->costs.layout;
    if (config->stage < 3) {
        printf("\nPersistent: every tensor, as always below stage 3\n");
        return;
    }
    printf("\nPersistent: %s of %s, at a threshold of %s\n",
           counted(layout->persistent_parameters, "tensor").text,
           counted(layout->persistent_elements, "element").text,
           format_count(config->parameter_persistence_elements).text);
    int rows = 0;
    int unlisted = 0;
    int skipped = 0;
    for (const size_class *c = subject->classes; c < subject->classes + subject->class_count; c++) {
        if (c->elements <= config->parameter_persistence_elements) {
            skipped += c->tensors - c->persistent_tensors;
        }
        if (c->persistent_tensors > 0 && rows++ < MOST_ROWS) {
            printf("  %7d of %13s, such as %s\n", c->persistent_tensors,
                   format_count(c->elements).text,
                   format_name(subject->declaration.parameters[c->first].name).text);
        } else {
            unlisted += c->persistent_tensors;
        }
    }
    if (unlisted > 0) {
        printf("  %7d larger, which --json lists\n", unlisted);
    }
    if (skipped > 0) {
        printf("  The model's limit of %s keeps %d more from persisting.\n",
               counted(config->model_persistence_elements, "element").text, skipped);
    }
}

/* The end of the run of buckets that are like this one. */
static int end_of_like(const plan_costs *costs, int first)
{
    const shc_bucket *buckets = costs->layout.buckets;
    const bucket_algorithms *algorithms = costs->algorithms;
    int end = first + 1;
    while (end < costs->layout.bucket_count && buckets[end].bytes == buckets[first].bytes &&
           algorithms[end].reduce_scatter == algorithms[first].reduce_scatter &&
           algorithms[end].all_reduce == algorithms[first].all_reduce) {
        end++;
    }
    return end;
}

static const char *name_or_dash(shc_algorithm_id id)
{
    const char *name = plan_algorithm_name(id);
    return name != NULL ? name : "-";
}

static void print_buckets(const plan_report *report)
{
    const plan_costs *costs = &report->costs;
    const shc_bucket *buckets = costs->layout.buckets;
    const shc_group *groups = report->subject.declaration.groups;
    int count = costs->layout.bucket_count;
    printf("\nBuckets of gradients, and their algorithms: %d\n", count);
    if (count > 0) {
        printf("  %5s %9s  %-14s %-10s  %s\n", "count", "each", "reduce-scatter", "all-reduce",
               "groups");
    }
    int first = 0;
    for (int rows = 0; first < count && rows < MOST_ROWS; rows++) {
        int end = end_of_like(costs, first);
        int from = buckets[first].end_group - 1;
        int to = buckets[end - 1].first_group;
        printf("  %5d %9s  %-14s %-10s  %s", end - first, size_of(buckets[first].bytes).text,
               name_or_dash(costs->algorithms[first].reduce_scatter),
               name_or_dash(costs->algorithms[first].all_reduce),
               format_name(groups[from].name).text);
        printf("%s%s\n", to < from ? " to " : "",
               to < from ? format_name(groups[to].name).text : "");
        first = end;
    }
    if (first < count) {
        printf("  %5d more, which --json lists\n", count - first);
    }
}

static void print_size_row(const char *title, size_t bytes)
{
    if (bytes > 0) {
        printf("  %-36s %10s\n", title, size_of(bytes).text);
    }
}

/* Two moments, and a master copy of parameters that have only 16 bits. */
static void print_adam(const plan_costs *costs, shc_dtype dtype)
{
    bool has_master = shc_dtype_is_half(dtype);
    shc_dtype kept = has_master ? SHC_F32 : dtype;
    printf("Activations are extra, and so is an optimizer: %s for Adam in %s.\n",
           size_of(costs->optimizer_elements * (2 + has_master) * shc_dtype_bytes(kept)).text,
           shc_dtype_name(kept));
}

static void print_memory(const plan_costs *costs)
{
    static const char *const titles[SHC_MEMORY_USES] = {
        [SHC_MEMORY_SHARDS] = "shards of parameters",
        [SHC_MEMORY_GRADIENT_SHARDS] = "shards of gradients",
        [SHC_MEMORY_PERSISTENT] = "persistent parameters",
        [SHC_MEMORY_BUFFERS] = "gathered groups and whole gradients",
        [SHC_MEMORY_RESULTS] = "results of reductions",
        [SHC_MEMORY_HOST_COPY] = "its part of the host's copy",
        [SHC_MEMORY_READ_CACHE] = "read cache",
    };
    printf("\nMemory of the rank that has the most\n");
    for (shc_memory_use kind = 0; kind < SHC_MEMORY_USES; kind++) {
        print_size_row(titles[kind], costs->forecast.memory_bytes[kind]);
    }
    print_size_row("communicators", costs->communicator_bytes);
    printf("  %-36s %10s   (the fullest host: %s)\n", "in all", size_of(costs->rank_bytes).text,
           size_of(costs->host_bytes).text);
}

static void print_step(const plan_costs *costs)
{
    static const char *const titles[TRAFFIC_KINDS] = {
        [TRAFFIC_GATHERS] = "gathers, as one-sided reads",
        [TRAFFIC_REFRESH] = "refresh of persistent parameters",
        [TRAFFIC_REDUCE_SCATTERS] = "reduce-scatters within a replica",
        [TRAFFIC_ALL_REDUCES] = "all-reduces between replicas",
    };
    printf("\n%-38s %10s   %s\n", "Traffic of a step", "for a rank", "out of the busiest host");
    for (traffic_kind kind = 0; kind < TRAFFIC_KINDS; kind++) {
        if (costs->moved.bytes[kind] > 0) {
            printf("  %-36s %10s %12s\n", titles[kind], size_of(costs->moved.bytes[kind]).text,
                   size_of(costs->sent.bytes[kind]).text);
        }
    }
    printf("  %-36s %10s %12s\n", "in all", size_of(costs->moved.all_bytes).text,
           size_of(costs->sent.all_bytes).text);
    const shc_model_counters *counters = &costs->forecast.counters;
    printf("A rank reduces %s and gathers %s", counted(counters->bucket_turns, "bucket").text,
           counted(counters->gathers, "group").text);
    if (counters->gathers > 0) {
        printf(", %s of them ahead", format_count(counters->prefetch_hits).text);
    }
    printf(".\n");
}

/* In a step that keeps to its order, only the live limit holds back a prefetch that is on. */
static void explain_misses(const plan_report *report)
{
    const shc_declaration *declaration = &report->subject.declaration;
    if (report->costs.forecast.counters.misses == 0 || declaration->config.prefetch_elements == 0) {
        return;
    }
    size_t largest = 0;
    for (int group = 0; group < declaration->group_count; group++) {
        largest = shc_max(largest, report->costs.layout.groups[group].gathered_elements);
    }
    printf("It waits for the others, since stage3_max_live_parameters is %s\n"
           "and the largest gather has %s.\n",
           format_count(declaration->config.max_live_elements).text,
           counted(largest, "element").text);
}

static short_text change_of(uint64_t bytes, uint64_t base)
{
    short_text result = {"="};
    if (bytes != base) {
        snprintf(result.text, sizeof result.text, "%c%.32s", bytes > base ? '+' : '-',
                 size_of(bytes > base ? bytes - base : base - bytes).text);
    }
    return result;
}

static void print_sweep(const plan_report *report)
{
    static const char row[] = "%c%13s %7s %15s %10s %7s %10s %10s\n";
    if (report->sweep_count == 0) {
        printf("\nThe persistence threshold has no effect below stage 3.\n");
        return;
    }
    size_t threshold = report->subject.declaration.config.parameter_persistence_elements;
    threshold_costs base = costs_summarise(&report->costs, threshold);
    printf("\nPersistence thresholds: what each changes, against the configured one (*)\n");
    printf(row, ' ', "threshold", "tensors", "elements", "memory", "gathers", "rank reads",
           "host sends");
    for (const threshold_costs *c = report->sweep; c < report->sweep + report->sweep_count; c++) {
        bool is_base = c->threshold == threshold;
        printf(row, is_base ? '*' : ' ', format_count(c->threshold).text,
               format_count((uint64_t)c->persistent_tensors).text,
               format_count(c->persistent_elements).text,
               (is_base ? size_of(c->rank_bytes) : change_of(c->rank_bytes, base.rank_bytes)).text,
               format_count(c->gathers).text,
               (is_base ? size_of(c->read_bytes) : change_of(c->read_bytes, base.read_bytes)).text,
               (is_base ? size_of(c->sent_bytes) : change_of(c->sent_bytes, base.sent_bytes)).text);
    }
}

void plan_print_text(const plan_report *report)
{
    print_subject(report);
    print_persistence(report);
    print_buckets(report);
    print_memory(&report->costs);
    print_adam(&report->costs, report->subject.declaration.config.dtype);
    print_step(&report->costs);
    explain_misses(report);
    if (report->has_sweep) {
        print_sweep(report);
    }
}
