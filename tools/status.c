/* shardcoll status: asks a running job where every rank is. */
#include <stdio.h>
#include <stdlib.h>

#include "command.h"
#include "diag/analysis/report.h"
#include "diag/analysis/threads.h"
#include "diag/watchdog/status.h"
#include "diagnosis.h"
#include "job_choice.h"
#include "position.h"

enum {
    MOST_GROUPS = 12,
    LEAST_GROUPS = 2, /* of each condition, however many conditions there are */
    RANK_COLUMNS = 24,
    HEAD_COLUMNS = 20
};

typedef struct request {
    const char *dir;
    const char *job;
    bool stacks;
    bool json;
} request;

typedef struct inquiry {
    catalog found;
    const found_job *job;
    bool has_answered; /* otherwise the survey is of this host's records */
    shc_survey survey;
    shc_finding finding;
    position *positions; /* by rank */
    size_t count;
    shc_ranks ranks;
} inquiry;

/* Ranks in one position. */
typedef struct group {
    position at; /* that of the one that has waited longest */
    uint64_t hash;
    shc_ranks ranks;
} group;

/* ---- Asking ---- */

static shc_status ask(inquiry *asked, bool with_stacks)
{
    const found_job *job = asked->job;
    for (const found_record *record = job->records; record < job->records + job->count; record++) {
        if (record->is_running && !record->is_stopped && record->door.port != 0 &&
            shc_status_survey(&record->identity, &record->door, with_stacks, &asked->survey) ==
                SHC_OK) {
            asked->has_answered = true;
            return SHC_OK;
        }
    }
    SHC_TRY(job_survey(job, SHC_RECORD_CALLS, &asked->survey));
    shc_symbols *symbols = NULL;
    for (size_t i = 0; i < asked->survey.count; i++) {
        resolve_sites(&symbols, &asked->survey.states[i]);
    }
    shc_symbols_free(symbols);
    return SHC_OK;
}

static int by_rank(const void *left, const void *right)
{
    return ((const position *)left)->rank - ((const position *)right)->rank;
}

static shc_status locate_ranks(inquiry *asked)
{
    const shc_ranks *missing = &asked->finding.missing;
    size_t capacity = 0;
    SHC_TRY(shc_reserve(&asked->positions, &capacity, asked->survey.count + missing->count,
                        sizeof *asked->positions));
    for (size_t i = 0; i < asked->survey.count; i++) {
        asked->positions[asked->count++] = position_of(&asked->survey.states[i]);
    }
    for (size_t i = 0; i < missing->count; i++) {
        if (shc_survey_find(&asked->survey, missing->items[i]) == NULL) {
            asked->positions[asked->count++] =
                (position){.rank = missing->items[i], .condition = CONDITION_UNKNOWN};
        }
    }
    shc_sort(asked->positions, asked->count, sizeof *asked->positions, by_rank);
    return SHC_OK;
}

static shc_status inquire(const request *wanted, inquiry *asked)
{
    catalog *found = &asked->found;
    SHC_TRY(catalog_search(found, &wanted->dir, wanted->dir != NULL));
    size_t jobs = found->job_count;
    catalog_keep_running(found);
    if (found->job_count == 0) {
        return shc_fail(SHC_ERR_STATE, "no job with records in %s is running on this host%s",
                        found->where.text,
                        jobs > 0 ? ": `shardcoll explain` reads those that have ended" : "");
    }
    SHC_TRY(catalog_choose(found, wanted->job, &asked->job));
    SHC_TRY(ask(asked, wanted->stacks));
    SHC_TRY(shc_analyse(&asked->survey, &asked->finding));
    SHC_TRY(survey_ranks(&asked->survey, &asked->ranks));
    return locate_ranks(asked);
}

/* ---- Positions ---- */

static int by_position(const void *left, const void *right)
{
    const group *a = left;
    const group *b = right;
    SHC_ORDER_BY(a->hash, b->hash);
    SHC_ORDER_BY(a->at.rank, b->at.rank);
    return 0;
}

/* The few come before the many, since it is they who differ. */
static int by_interest(const void *left, const void *right)
{
    const group *a = left;
    const group *b = right;
    SHC_ORDER_BY(b->at.is_stopped, a->at.is_stopped);
    SHC_ORDER_BY(a->at.condition, b->at.condition);
    SHC_ORDER_BY(a->ranks.count, b->ranks.count);
    SHC_ORDER_BY(a->ranks.items[0], b->ranks.items[0]);
    return 0;
}

/* `groups` has room for one for each rank. */
static shc_status form_groups(const inquiry *asked, group *groups, size_t *count)
{
    for (size_t i = 0; i < asked->count; i++) {
        groups[i] = (group){.at = asked->positions[i], .hash = position_hash(&asked->positions[i])};
    }
    shc_sort(groups, asked->count, sizeof *groups, by_position);
    for (size_t i = 0; i < asked->count; i++) {
        position at = groups[i].at;
        if (i == 0 || groups[i].hash != groups[*count - 1].hash) {
            groups[(*count)++] = groups[i];
        }
        group *last = &groups[*count - 1];
        last->at.waited_ns = shc_max(last->at.waited_ns, at.waited_ns);
        SHC_TRY(shc_ranks_add(&last->ranks, at.rank));
    }
    shc_sort(groups, *count, sizeof *groups, by_interest);
    return SHC_OK;
}

static void print_row(const inquiry *asked, const shc_ranks *ranks, const char *first,
                      const char *second)
{
    shc_line head = {0};
    shc_say_ranks(&head, ranks, RANK_COLUMNS);
    shc_say_hosts(&head, &asked->survey, ranks, 1);
    printf("  %-*s  %s\n", HEAD_COLUMNS, head.text, first);
    if (second[0] != '\0') {
        printf("  %*s  %s\n", HEAD_COLUMNS, "", second);
    }
}

/* All the groups are alike. Those beyond `most` share one line. */
static shc_status print_alike(const inquiry *asked, const group *groups, size_t count, size_t most)
{
    size_t shown = count <= most ? count : most - 1;
    for (size_t i = 0; i < shown; i++) {
        shc_line doing = {0};
        shc_line call = {0};
        position_describe(&groups[i].at, &doing, &call);
        print_row(asked, &groups[i].ranks, doing.text, call.text);
    }
    shc_ranks rest = {0};
    shc_status status = SHC_OK;
    for (size_t i = shown; i < count; i++) {
        for (size_t r = 0; status == SHC_OK && r < groups[i].ranks.count; r++) {
            status = shc_ranks_add(&rest, groups[i].ranks.items[r]);
        }
    }
    if (status == SHC_OK && shown < count) {
        shc_line doing = {0};
        shc_say(&doing, "%s%s, in %zu other positions, which --json lists",
                groups->at.is_stopped ? "stopped while " : "", condition_name(groups->at.condition),
                count - shown);
        shc_ranks_sort(&rest);
        print_row(asked, &rest, doing.text, "");
    }
    shc_ranks_free(&rest);
    return status;
}

/* How many groups from the first on are in the same condition. */
static size_t count_alike(const group *groups, size_t count)
{
    size_t alike = 1;
    while (alike < count && groups[alike].at.condition == groups->at.condition &&
           groups[alike].at.is_stopped == groups->at.is_stopped) {
        alike++;
    }
    return alike;
}

/* Where not all groups fit on a screen, no condition may crowd out the others. */
static shc_status print_groups(const inquiry *asked, const group *groups, size_t count)
{
    size_t kinds = 0;
    for (size_t i = 0; i < count; i += count_alike(groups + i, count - i)) {
        kinds++;
    }
    size_t most = count <= MOST_GROUPS ? count : shc_max(MOST_GROUPS / kinds, LEAST_GROUPS);
    for (size_t i = 0, alike; i < count; i += alike) {
        alike = count_alike(groups + i, count - i);
        SHC_TRY(print_alike(asked, groups + i, alike, most));
    }
    return SHC_OK;
}

static shc_status print_positions(const inquiry *asked)
{
    group *groups = NULL;
    size_t capacity = 0;
    size_t count = 0;
    SHC_TRY(shc_reserve(&groups, &capacity, asked->count, sizeof *groups));
    shc_status status = form_groups(asked, groups, &count);
    if (status == SHC_OK) {
        status = print_groups(asked, groups, count);
    }
    for (size_t i = 0; i < count; i++) {
        shc_ranks_free(&groups[i].ranks);
    }
    free(groups);
    return status;
}

/* ---- The answer ---- */

/* Reports show the stacks of a finding's culprits. */
static shc_finding finding_of_all_ranks(const inquiry *asked)
{
    return (shc_finding){.culprits = asked->ranks};
}

static void print_stack(const shc_shared_stack *shared)
{
    const shc_stack *stack = shared->stack;
    shc_line head = {0};
    shc_say_ranks(&head, &shared->ranks, RANK_COLUMNS);
    shc_say(&head, ", %zu thread%s", shared->threads, shared->threads == 1 ? "" : "s");
    if (stack->thread_name[0] != '\0') {
        shc_say(&head, " named \"%s\"", stack->thread_name);
    }
    printf("  %s: %s%s%s%s%s\n", head.text, shc_thread_state_name(stack->state),
           stack->blocked_in[0] != '\0' ? " in " : "", stack->blocked_in,
           stack->problem[0] != '\0' ? "; " : "", stack->problem);
    for (size_t i = 0; i < stack->frame_count; i++) {
        shc_line frame = {0};
        shc_say_site(&frame, &shared->frames[i]);
        printf("      %s\n", frame.text);
    }
}

/* Unlike a report, it cuts none short. */
static shc_status print_stacks(const inquiry *asked)
{
    shc_finding all = finding_of_all_ranks(asked);
    shc_shared_stacks stacks;
    shc_status status = shc_merge_stacks(&asked->survey, &all, &stacks);
    for (size_t i = 0; status == SHC_OK && i < stacks.count; i++) {
        fputs(i == 0 ? "Stacks:\n" : "", stdout);
        print_stack(&stacks.items[i]);
    }
    shc_shared_stacks_free(&stacks);
    return status;
}

static shc_status print_text(const request *wanted, const inquiry *asked)
{
    printf("Job %s has %zu rank%s.\n", job_id(asked->job).text, asked->count,
           asked->count == 1 ? "" : "s");
    if (!asked->has_answered) {
        printf("No rank on this host answers, so this comes from this host's records alone.\n%s",
               wanted->stacks ? "They hold only the frames that the program gave.\n" : "");
    }
    SHC_TRY(print_positions(asked));
    if (wanted->stacks) {
        SHC_TRY(print_stacks(asked));
    }
    if (asked->finding.verdict != SHC_VERDICT_NONE) {
        char summary[SHC_SUMMARY_BYTES];
        shc_report_summary(&asked->survey, &asked->finding, summary);
        printf("One survey is no proof, but it looks like this:\n  %s\n", summary);
    }
    catalog_print_others(&asked->found, asked->job, stdout);
    return SHC_OK;
}

/* Adds the finding's report under `key`, or only the report's own member of that name. */
static shc_status put_report(json_object *document, const char *key, const inquiry *asked,
                             const shc_finding *finding, bool whole)
{
    json_object *report;
    SHC_TRY(report_document(&asked->survey, finding, &report));
    json_object *value = whole ? report : json_object_object_get(report, key);
    int result = json_object_object_add(document, key, json_object_get(value));
    json_object_put(report);
    return result == 0 ? SHC_OK : shc_fail(SHC_ERR_MEMORY, "out of memory for the JSON output");
}

static shc_status print_json(const request *wanted, const inquiry *asked)
{
    json_object *document = document_create();
    catalog_put_jobs(&asked->found, asked->job, document);
    put_flag(document, "answered", asked->has_answered);
    json_object *ranks = put_array(document, "ranks");
    for (size_t i = 0; i < asked->count; i++) {
        position_put(put_object(ranks, NULL), &asked->positions[i]);
    }
    shc_status status = put_report(document, "looks_like", asked, &asked->finding, true);
    if (status == SHC_OK && wanted->stacks) {
        shc_finding all = finding_of_all_ranks(asked);
        status = put_report(document, "stacks", asked, &all, false);
    }
    if (status == SHC_OK) {
        document_print(document);
    } else {
        json_object_put(document);
    }
    return status;
}

static int answer(const request *wanted)
{
    inquiry asked = {0};
    shc_status status = inquire(wanted, &asked);
    if (status == SHC_OK) {
        status = (wanted->json ? print_json : print_text)(wanted, &asked);
    }
    free(asked.positions);
    shc_ranks_free(&asked.ranks);
    shc_finding_free(&asked.finding);
    shc_survey_free(&asked.survey);
    catalog_free(&asked.found);
    return status == SHC_OK ? EXIT_SUCCESS : command_fail(EXIT_FAILURE);
}

static shc_status option_dir(const option_row *row, const char *text)
{
    if (*(const char **)row->target != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "\"%.80s\" is a second DIR: status takes one", text);
    }
    return option_text(row, text);
}

int command_status(int argc, char **argv)
{
    request wanted = {0};
    const option_row dir = {.name = "DIR", .parse = option_dir, .target = &wanted.dir};
    const option_row rows[] = {
        {.name = "--job",
         .value = "ID",
         .help = "the job whose id starts so (default: the latest)",
         .parse = option_job,
         .target = &wanted.job},
        {.name = "--stacks",
         .help = "add the stacks of all threads; those that compute get a signal",
         .parse = option_flag,
         .target = &wanted.stacks},
        {.name = "--json", .help = "print JSON", .parse = option_flag, .target = &wanted.json},
    };
    const option_table table = {
        .command = "status",
        .synopsis = "[--job ID] [--stacks] [--json] [DIR]",
        .description = "Asks a running job where every rank is, without disturbing it. Run it on "
                       "any host of the job. DIR is the job's SHC_DIR, by default the one in this "
                       "environment.",
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
        .operand = &dir,
    };
    int exit_status;
    if (!options_parse(&table, argc, argv, &exit_status)) {
        return exit_status;
    }
    return answer(&wanted);
}
