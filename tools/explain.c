/* shardcoll explain: the verdict on a job, from its records. */
#include "explain.h"

#include <stdio.h>
#include <stdlib.h>

#include "command.h"
#include "diag/analysis/report.h"
#include "diag/analysis/words.h"
#include "diagnosis.h"
#include "job_choice.h"
#include "trace.h"

enum {
    MOST_CALLS = 1 << 20, /* of all ranks together, until the analysis asks for more */
    LEAST_DEPTH = 16,
    RANK_COLUMNS = 40,
    MOST_HOSTS = 3
};

typedef struct request {
    const char **dirs;
    size_t dir_count;
    size_t dir_capacity;
    const char *job;
    const char *trace;
    bool json;
    bool dot;
} request;

typedef struct inquest {
    const catalog *found;
    const found_job *job;
    shc_survey survey;
    shc_finding finding;
    shc_ranks ranks; /* those of the survey */
    shc_symbols *symbols;
    char summary[SHC_SUMMARY_BYTES];
} inquest;

/* ---- The verdict ---- */

static shc_status analyse(inquest *held, size_t depth)
{
    shc_finding_free(&held->finding);
    shc_survey_free(&held->survey);
    SHC_TRY(job_survey(held->job, depth, &held->survey));
    held->survey.is_past = !held->job->is_running || held->job->has_failed;
    return shc_analyse(&held->survey, &held->finding);
}

static void resolve_speakers_sites(inquest *held)
{
    for (size_t i = 0; i < held->finding.party_count; i++) {
        const shc_site *site = shc_party_site(&held->finding.parties[i]);
        if (site != NULL) {
            shc_symbols_resolve(&held->symbols, (shc_site *)site); /* the survey is ours */
        }
    }
}

static shc_status find_job(const request *wanted, catalog *found, const found_job **job)
{
    SHC_TRY(catalog_search(found, wanted->dirs, wanted->dir_count));
    if (found->job_count == 0 && found->unreadable_count > 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "no record in %s can be read", found->where.text);
    }
    if (found->job_count == 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "there is no record in %s, or up to %d folders below. A job that ends "
                        "well leaves none",
                        found->where.text, SEARCH_LEVELS);
    }
    return catalog_choose(found, wanted->job, job);
}

static shc_status find_verdict(inquest *held)
{
    size_t depth = shc_min(shc_max(MOST_CALLS / held->job->count, LEAST_DEPTH), SHC_RECORD_CALLS);
    SHC_TRY(analyse(held, depth));
    if (held->finding.needs_history && depth < SHC_RECORD_CALLS) {
        SHC_TRY(analyse(held, SHC_RECORD_CALLS));
    }
    SHC_TRY(survey_ranks(&held->survey, &held->ranks));
    resolve_speakers_sites(held);
    shc_report_summary(&held->survey, &held->finding, held->summary);
    return SHC_OK;
}

/* The symbols stay. */
static void free_verdict(inquest *held)
{
    shc_ranks_free(&held->ranks);
    shc_finding_free(&held->finding);
    shc_survey_free(&held->survey);
}

/* The rank whose failure says most: the first that carries a verdict, or else the first. */
static const shc_state *find_witness(const shc_survey *survey)
{
    const shc_state *witness = NULL;
    for (size_t i = 0; i < survey->count; i++) {
        const shc_failure *failure = &survey->states[i].head.failure;
        for (shc_verdict verdict = SHC_VERDICT_MISMATCH; verdict < SHC_VERDICT_END; verdict++) {
            const char *name = shc_verdict_name(verdict);
            if (strncmp(failure->error, name, strlen(name)) == 0) {
                return &survey->states[i];
            }
        }
        witness = witness == NULL && failure->status != SHC_OK ? &survey->states[i] : witness;
    }
    return witness;
}

/* ---- The answer ---- */

/* What a live job's report has no need to say. */
static void print_notes(const inquest *held, FILE *stream)
{
    const shc_state *witness = find_witness(&held->survey);
    if (witness != NULL && strstr(held->summary, witness->head.failure.error) == NULL) {
        fprintf(stream, "The job itself reported, on rank %d:\n  %s\n", shc_state_rank(witness),
                witness->head.failure.error);
    }
    shc_line ranks = {0};
    shc_say_ranks(&ranks, &held->ranks, RANK_COLUMNS);
    shc_say_hosts(&ranks, &held->survey, &held->ranks, MOST_HOSTS);
    fprintf(stream, "This is job %s.\n  The records are those of %s.\n",
            job_describe(held->job).text, ranks.text);
    if (held->found->unreadable_count > 0) {
        fprintf(stream, "  %zu more could not be read.\n", held->found->unreadable_count);
    }
    if (!held->survey.is_past) {
        fprintf(stream, "  It is still running: `shardcoll status` asks all its ranks.\n");
    }
    catalog_print_others(held->found, held->job, stream);
}

static shc_status print_text(const inquest *held, bool as_graph, FILE *stream)
{
    char *text = (as_graph ? shc_report_dot : shc_report_details)(&held->survey, &held->finding);
    if (text == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the report");
    }
    if (!as_graph) {
        fprintf(stream, "shardcoll: %s\n", held->summary);
    }
    fputs(text, stream);
    free(text);
    print_notes(held, as_graph ? stderr : stream);
    return SHC_OK;
}

static shc_status print_json(const inquest *held)
{
    json_object *document;
    SHC_TRY(report_document(&held->survey, &held->finding, &document));
    const shc_state *witness = find_witness(&held->survey);
    put_text(document, "job_reported", witness != NULL ? witness->head.failure.error : NULL);
    catalog_put_jobs(held->found, held->job, document);
    json_object *unreadable = put_array(document, "unreadable");
    for (size_t i = 0; i < held->found->unreadable_count; i++) {
        put_text(unreadable, NULL, held->found->unreadable[i]);
    }
    document_print(document);
    return SHC_OK;
}

shc_status explain_job(const catalog *found, const found_job *job, FILE *stream)
{
    inquest held = {.found = found, .job = job};
    shc_status status = find_verdict(&held);
    if (status == SHC_OK) {
        status = print_text(&held, false, stream);
    }
    free_verdict(&held);
    shc_symbols_free(held.symbols);
    return status;
}

static int answer(const request *wanted)
{
    catalog found;
    inquest held = {.found = &found};
    shc_status status = find_job(wanted, &found, &held.job);
    if (status == SHC_OK) {
        status = find_verdict(&held);
    }
    if (status == SHC_OK) {
        status = wanted->json ? print_json(&held) : print_text(&held, wanted->dot, stdout);
    }
    free_verdict(&held);
    if (status == SHC_OK && wanted->trace != NULL) {
        fflush(stdout); /* the trace of a large job takes a while */
        status = trace_write(held.job, &held.symbols, wanted->trace);
    }
    shc_symbols_free(held.symbols);
    catalog_free(&found);
    return status == SHC_OK ? EXIT_SUCCESS : command_fail(EXIT_FAILURE);
}

static shc_status option_dir(const option_row *row, const char *text)
{
    request *wanted = row->target;
    SHC_TRY(shc_reserve(&wanted->dirs, &wanted->dir_capacity, wanted->dir_count + 1,
                        sizeof *wanted->dirs));
    wanted->dirs[wanted->dir_count++] = text;
    return SHC_OK;
}

static bool parse(request *wanted, int argc, char **argv, int *exit_status)
{
    const option_row dir = {.name = "DIR", .parse = option_dir, .target = wanted};
    const option_row rows[] = {
        {.name = "--job",
         .value = "ID",
         .help = "the job whose id starts so (default: the latest)",
         .parse = option_job,
         .target = &wanted->job},
        {.name = "--json", .help = "print JSON", .parse = option_flag, .target = &wanted->json},
        {.name = "--dot",
         .help = "print who waits for whom, as a graph for Graphviz",
         .parse = option_flag,
         .target = &wanted->dot},
        {.name = "--trace",
         .value = "FILE",
         .help = "also write each rank's last calls as a timeline for Perfetto",
         .parse = option_text,
         .target = &wanted->trace},
    };
    const option_table table = {
        .command = "explain",
        .synopsis = "[--job ID] [--json | --dot] [--trace FILE] [DIR...]",
        .description = "Says why a job failed or hung, from the records that it left. Each DIR is "
                       "a host's SHC_DIR, a job's folder, a folder with copies from several hosts, "
                       "or one record. The default is this host's SHC_DIR.",
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
        .operand = &dir,
    };
    if (!options_parse(&table, argc, argv, exit_status)) {
        return false;
    }
    if (wanted->json && wanted->dot) {
        shc_set_error("--json and --dot exclude each other");
        *exit_status = command_fail(EXIT_USAGE);
        return false;
    }
    return true;
}

int command_explain(int argc, char **argv)
{
    request wanted = {0};
    int exit_status;
    if (parse(&wanted, argc, argv, &exit_status)) {
        exit_status = answer(&wanted);
    }
    free(wanted.dirs);
    return exit_status;
}
