/* shardcoll plan: what a sharded model will cost a described job. This file reads the command line,
 * and has the order of things. */
#include <limits.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"
#include "command.h"
#include "options.h"
#include "plan/report.h"
#include "topo/layout.h"

static const char description[] =
    "Shows what persists, the buckets and their algorithms, a rank's memory and a step's traffic, "
    "for a model that is sharded over those hosts. It needs no job, and reads no weights.\n"
    "The figures come from the library's own layout and policies, for a step that uses every group "
    "in order and then in reverse. The SHC_ settings apply.";

static const char *const mappings[] = {
    [SHC_MAP_BY_SLOT] = "slot", [SHC_MAP_BY_NODE] = "node", NULL};

typedef struct request {
    const char *hosts;
    const char *xml;
    int mapping;
    bool json;
} request;

static bool read_options(request *asked, plan_report *report, int argc, char **argv,
                         int *exit_status)
{
    plan_sources *sources = &report->sources;
    const option_row rows[] = {
        {"--model", "MODEL",
         "gpt2, gpt2-medium, a .safetensors file, the index or the folder of several, or a JSON "
         "file that holds "
         "a header",
         option_text, .target = &sources->model},
        {"--config", "FILE", "a DeepSpeed configuration (default: the library's own defaults)",
         option_text, .target = &sources->config},
        {"--hosts", "LIST", "4x8 is 4 hosts of 8 ranks; 3,1,2 lists each host's", option_text,
         .target = &asked->hosts},
        {"--xml", "FILE", "each host's hwloc topology (default: SHC_TOPOLOGY, or this machine)",
         option_text, .target = &asked->xml},
        {"--map-by", "HOW", "slot fills each host in turn (default); node deals ranks out",
         option_choice, &asked->mapping, .choices = mappings},
        {"--dtype", "DTYPE", "of the parameters (default: the config's, or if auto the model's)",
         option_dtype, .target = &sources->dtype},
        {"--hidden-size", "N", "for the config's sizes that are auto (default: a guess)",
         option_number, &sources->hidden_size, .least = 1, .most = 1 << 24},
        {"--accumulation", "N", "backward passes in a step (default: the config's, or 1)",
         option_number, &sources->accumulation_steps, .least = 1, .most = INT_MAX},
        {"--host-copy", "SIZE", "room for gathered copies that a host's ranks share (default 0)",
         option_size, &sources->host_copy_bytes, .most = (size_t)1 << 48},
        {"--sweep", NULL, "show what each persistence threshold would cost and save", option_flag,
         .target = &report->has_sweep},
        {"--json", NULL, "print JSON", option_flag, .target = &asked->json},
    };
    const option_table table = {
        .command = "plan",
        .synopsis = "--model MODEL [--config FILE] --hosts LIST [OPTION...]",
        .description = description,
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
    };
    return options_parse(&table, argc, argv, exit_status);
}

static shc_status check_options(const request *asked, const plan_sources *sources)
{
    if (sources->model == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "--model is needed: give gpt2, or a checkpoint's path");
    }
    if (asked->hosts == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "--hosts is needed: write 4x8 for 4 hosts of 8 ranks");
    }
    if (sources->dtype != SHC_DTYPE_DEFAULT && !shc_dtype_is_float(sources->dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "--dtype is %s, which has no gradients: it must be bf16, f16, f32 or f64",
                        shc_dtype_name(sources->dtype));
    }
    return SHC_OK;
}

/* A bad list of hosts is a bad command line, and changes `failure_status` to say so. */
static shc_status place(const request *asked, shc_settings *settings, shc_placement **job,
                        int *failure_status)
{
    SHC_TRY(shc_settings_load(settings));
    SHC_TRY(shc_plan_check_settings(settings));
    shc_machine *machine;
    SHC_TRY(shc_machine_load(asked->xml != NULL ? asked->xml : settings->topology, &machine));
    shc_status status =
        shc_layout_place(asked->hosts, (shc_rank_mapping)asked->mapping, NULL, machine, job);
    shc_machine_free(machine);
    if (status == SHC_OK && (*job)->most_local > SAMPLE_MOST_LOCAL_RANKS) {
        status = shc_fail(SHC_ERR_ARGUMENT,
                          "--hosts has a host of %d ranks, and the limit for a plan is %d: write "
                          "128x8 for 128 hosts of 8 ranks",
                          (*job)->most_local, SAMPLE_MOST_LOCAL_RANKS);
    }
    if (status == SHC_ERR_ARGUMENT) {
        *failure_status = EXIT_USAGE;
    }
    return status;
}

/* Adds a row, unless its threshold is not above the last one's. */
static shc_status add_threshold(plan_report *report, size_t threshold)
{
    if (report->sweep_count > 0 && threshold <= report->sweep[report->sweep_count - 1].threshold) {
        return SHC_OK;
    }
    return costs_try_threshold(&report->subject.declaration, &report->sample, threshold,
                               &report->sweep[report->sweep_count++]);
}

/* Something changes only at the size of a tensor. Of too many sizes, evenly spaced ones are taken.
 */
static shc_status sweep(plan_report *report)
{
    const plan_subject *subject = &report->subject;
    size_t configured = subject->declaration.config.parameter_persistence_elements;
    size_t classes = (size_t)subject->class_count;
    size_t taken = shc_min(classes, PLAN_MOST_THRESHOLDS - 2);
    SHC_TRY(add_threshold(report, 0));
    for (size_t i = 1; i <= taken; i++) {
        size_t elements = subject->classes[i * classes / taken - 1].elements;
        SHC_TRY(add_threshold(report, shc_min(configured, elements)));
        SHC_TRY(add_threshold(report, elements));
    }
    return add_threshold(report, configured);
}

static shc_status work_out(plan_report *report, const shc_placement *job,
                           const shc_settings *settings)
{
    const shc_declaration *declaration = &report->subject.declaration;
    SHC_TRY(subject_load(&report->subject, &report->sources, job->ranks));
    report->sample = (plan_sample){
        .job = job, .settings = settings, .shard_ranks = declaration->config.shard_ranks};
    SHC_TRY(sample_take(&report->sample));
    SHC_TRY(costs_find(&report->costs, declaration, &report->sample));
    return report->has_sweep && declaration->config.stage == 3 ? sweep(report) : SHC_OK;
}

int command_plan(int argc, char **argv)
{
    request asked = {.mapping = SHC_MAP_BY_SLOT};
    plan_report report = {0};
    int exit_status;
    if (!read_options(&asked, &report, argc, argv, &exit_status)) {
        return exit_status;
    }
    if (check_options(&asked, &report.sources) != SHC_OK) {
        return command_fail(EXIT_USAGE);
    }
    shc_settings settings;
    shc_placement *job = NULL;
    int failure_status = EXIT_FAILURE;
    shc_status status = place(&asked, &settings, &job, &failure_status);
    if (status == SHC_OK) {
        status = work_out(&report, job, &settings);
    }
    if (status == SHC_OK && shc_speaks_for_job()) {
        (asked.json ? plan_print_json : plan_print_text)(&report);
    }
    costs_free(&report.costs);
    sample_free(&report.sample);
    subject_free(&report.subject);
    shc_placement_free(job);
    return status == SHC_OK ? EXIT_SUCCESS : command_fail(failure_status);
}
