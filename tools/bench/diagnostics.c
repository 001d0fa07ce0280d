/* shardcoll bench diagnostics: what recording costs, and how the analysis scales. */
#include "bench/diagnostics.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "bench/hangs.h"
#include "bench/recording.h"
#include "command.h"
#include "diag/analysis/report.h"
#include "options.h"
#include "output.h"

static const struct {
    const char *name;
    shc_verdict verdict;
} hangs[HANG_COUNT] = {
    [HANG_MISMATCH] = {"one odd call", SHC_VERDICT_MISMATCH},
    [HANG_STRAGGLER] = {"one absent rank", SHC_VERDICT_STRAGGLER},
    [HANG_DEADLOCK] = {"two communicators", SHC_VERDICT_DEADLOCK},
    [HANG_CYCLE] = {"a cycle of all ranks", SHC_VERDICT_DEADLOCK},
};

typedef struct outcome {
    double seconds;
    bool is_right;
    int lines;
    char summary[SHC_SUMMARY_BYTES];
    char *details;
} outcome;

static bool blames_rightly(const shc_finding *finding, hang_id hang, int ranks, int odd_rank)
{
    const shc_ranks *culprits = &finding->culprits;
    return finding->verdict == hangs[hang].verdict &&
           (hang == HANG_CYCLE ? culprits->count == (size_t)ranks
                               : culprits->count == 1 && culprits->items[0] == odd_rank);
}

/* Times all that the reporting rank computes: the analysis, the text and the JSON. */
static shc_status analyse(const shc_survey *survey, hang_id hang, int odd_rank, outcome *result)
{
    shc_finding finding;
    uint64_t start_ns = shc_now_ns();
    SHC_TRY(shc_analyse(survey, &finding));
    shc_report_summary(survey, &finding, result->summary);
    result->details = shc_report_details(survey, &finding);
    char *json = shc_report_json(survey, &finding);
    result->seconds = shc_seconds(shc_now_ns() - start_ns);
    result->is_right = blames_rightly(&finding, hang, (int)survey->count, odd_rank);
    shc_finding_free(&finding);
    bool has_both = result->details != NULL && json != NULL;
    free(json);
    result->lines = 1;
    for (const char *at = result->details; at != NULL && *at != '\0'; at++) {
        result->lines += *at == '\n';
    }
    return has_both ? SHC_OK : shc_fail(SHC_ERR_MEMORY, "out of memory for a report");
}

static shc_status measure(int ranks, recording_cost *cost, outcome *outcomes)
{
    int odd_rank = ranks * 3 / 5;
    shc_status status = recording_measure(cost);
    for (hang_id hang = 0; hang < HANG_COUNT && status == SHC_OK; hang++) {
        shc_survey survey;
        status = hang_make(hang, ranks, odd_rank, &survey);
        status = status == SHC_OK ? analyse(&survey, hang, odd_rank, &outcomes[hang]) : status;
        shc_survey_free(&survey);
    }
    return status;
}

static void print_text(int ranks, const recording_cost *cost, const outcome *outcomes, bool reports)
{
    printf("Recording a call that starts at once  %5.1f ns, or %.2f times clock_gettime()\n"
           "Recording a call that is queued       %5.1f ns, or %.2f times\n\n",
           cost->call_seconds * 1e9, cost->call_seconds / cost->clock_seconds,
           cost->queued_seconds * 1e9, cost->queued_seconds / cost->clock_seconds);
    printf("Analysing and reporting %s made-up ranks:\n  %-22s%-11s%-10s%9s%7s\n",
           format_count((uint64_t)ranks).text, "hang", "verdict", "culprits", "time", "lines");
    for (hang_id hang = 0; hang < HANG_COUNT; hang++) {
        printf("  %-22s%-11s%-10s%9s%7d\n", hangs[hang].name, shc_verdict_name(hangs[hang].verdict),
               outcomes[hang].is_right ? "right" : "WRONG",
               format_seconds(outcomes[hang].seconds).text, outcomes[hang].lines);
    }
    for (hang_id hang = 0; reports && hang < HANG_COUNT; hang++) {
        printf("\nshardcoll: %s\n%s", outcomes[hang].summary, outcomes[hang].details);
    }
}

static void print_json(int ranks, const recording_cost *cost, const outcome *outcomes)
{
    json_object *document = document_create();
    put_text(document, "benchmark", "diagnostics");
    put_real(document, "call_seconds", cost->call_seconds);
    put_real(document, "queued_call_seconds", cost->queued_seconds);
    put_real(document, "clock_seconds", cost->clock_seconds);
    put_integer(document, "ranks", ranks);
    json_object *rows = put_array(document, "hangs");
    for (hang_id hang = 0; hang < HANG_COUNT; hang++) {
        json_object *row = put_object(rows, NULL);
        put_text(row, "name", hangs[hang].name);
        put_text(row, "summary", outcomes[hang].summary);
        put_flag(row, "right", outcomes[hang].is_right);
        put_real(row, "seconds", outcomes[hang].seconds);
        put_integer(row, "lines", outcomes[hang].lines);
    }
    document_print(document);
}

int bench_diagnostics(int argc, char **argv)
{
    size_t ranks = 16384;
    bool reports = false;
    bool json = false;
    const option_row rows[] = {
        {"--ranks", "N", "of the made-up jobs (16384)", option_number, &ranks, .least = 3,
         .most = 1 << 18},
        {.name = "--reports",
         .help = "print their reports",
         .parse = option_flag,
         .target = &reports},
        {.name = "--json", .help = "print JSON", .parse = option_flag, .target = &json},
    };
    const option_table table = {
        .command = "bench diagnostics",
        .synopsis = "[OPTION...]",
        .description = "Times the recording of a call, and the analysis of made-up jobs that hang, "
                       "whose verdicts it checks. It is one process, and needs no mpirun.",
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
    };
    int exit_status;
    if (!options_parse(&table, argc, argv, &exit_status)) {
        return exit_status;
    }
    recording_cost cost;
    outcome outcomes[HANG_COUNT] = {0};
    exit_status =
        measure((int)ranks, &cost, outcomes) == SHC_OK ? EXIT_SUCCESS : command_fail(EXIT_FAILURE);
    if (exit_status == EXIT_SUCCESS && json) {
        print_json((int)ranks, &cost, outcomes);
    } else if (exit_status == EXIT_SUCCESS) {
        print_text((int)ranks, &cost, outcomes, reports);
    }
    for (hang_id hang = 0; hang < HANG_COUNT; hang++) {
        exit_status = outcomes[hang].is_right ? exit_status : EXIT_FAILURE;
        free(outcomes[hang].details);
    }
    return exit_status;
}
