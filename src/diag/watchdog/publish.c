/* Gets a report out. Its first line comes first, since a launcher may be about to kill us. Then the
 * ranks hear of it, so that nothing slow can keep it from them; and then come sites and stacks. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diag/analysis/report.h"
#include "diag/watchdog/canvass.h"
#include "diag/watchdog/parts.h"

enum {
    MOST_ASKED = 64 /* ranks, for their sites or their stacks */
};

/* ---- The file ---- */

static bool write_all(int fd, const char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        ssize_t written = write(fd, text, left);
        if (written <= 0) {
            return false;
        }
        text += written;
        left -= (size_t)written;
    }
    return true;
}

/* A reader never sees half a report, unless the path is no plain file, as /dev/stdout is not. */
static shc_status write_file(const char *path, const char *text)
{
    struct stat existing;
    bool is_special = lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode);
    char draft[SHC_FOLDER_PATH_BYTES + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int fd = is_special ? open(path, O_WRONLY | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
                        : mkostemp(draft, O_CLOEXEC);
    bool is_written = fd >= 0 && write_all(fd, text) && (is_special || rename(draft, path) == 0);
    int error = errno;
    if (fd >= 0) {
        close(fd);
    }
    if (fd >= 0 && !is_written && !is_special) {
        unlink(draft);
    }
    return is_written ? SHC_OK
                      : shc_fail(SHC_ERR_SYSTEM, "%s cannot be written: %s", path, strerror(error));
}

/* Sets the error text to where the report is, or why it is not. */
static void write_json(const shc_watchdog *watchdog, const shc_survey *survey,
                       const shc_finding *finding)
{
    const shc_recorder *recorder = watchdog->recorder;
    shc_path own = shc_folder_report(&recorder->root, recorder->identity.job);
    const char *path = watchdog->report_path[0] != '\0' ? watchdog->report_path : own.text;
    char *json = shc_report_json(survey, finding);
    if (json == NULL) {
        shc_set_error("There is no memory for a JSON report.");
    } else if (write_file(path, json) == SHC_OK) {
        shc_set_error("Report: %s on %s", path, recorder->identity.host_name);
    } else {
        shc_set_error("The report %s.", shc_last_error());
    }
    free(json);
}

/* ---- Sites and stacks ---- */

#define SWAP(type, a, b) \
    do {                 \
        type was_ = (a); \
        (a) = (b);       \
        (b) = was_;      \
    } while (0)

static void ask_for(shc_station *station, shc_order order, const int *ranks, size_t count,
                    shc_survey *survey)
{
    shc_survey extra = {0};
    (void)shc_canvass(station, &order, ranks, count, NULL, &extra); /* what has come is of use */
    for (shc_state *from = extra.states; from < extra.states + extra.count; from++) {
        shc_state *to = shc_survey_find(survey, shc_state_rank(from));
        if (to != NULL && shc_state_is_known(from) && from->head.source != SHC_SOURCE_FAREWELL) {
            SWAP(shc_site *, to->sites, from->sites);
            SWAP(shc_stack *, to->stacks, from->stacks);
            SWAP(shc_site *, to->frames, from->frames);
            to->site_count = from->site_count;
            to->stack_count = from->stack_count;
            to->frame_count = from->frame_count;
        }
    }
    shc_survey_free(&extra);
}

/* A rank that has been silent so far would only hold the report up. */
static size_t add_if_known(int *ranks, size_t count, const shc_state *state)
{
    if (count < MOST_ASKED && state != NULL && shc_state_is_known(state)) {
        ranks[count++] = shc_state_rank(state);
    }
    return count;
}

static void add_details(shc_station *station, shc_survey *survey, const shc_finding *finding,
                        uint32_t depth)
{
    int ranks[MOST_ASKED];
    size_t count = 0;
    for (size_t i = 0; i < finding->party_count; i++) {
        count = add_if_known(ranks, count, finding->parties[i].speaker);
    }
    shc_order order = {.kind = SHC_ORDER_PEEK,
                       .leader = station->self.rank,
                       .depth = shc_max(depth, shc_canvass_depth(station, MOST_ASKED)),
                       .detail = SHC_DETAIL_SYMBOLS,
                       .budget_ns = shc_canvass_budget_ns(station)};
    ask_for(station, order, ranks, count, survey);
    if (finding->verdict != SHC_VERDICT_STRAGGLER) {
        return;
    }
    count = 0;
    for (size_t i = 0; i < finding->culprits.count; i++) {
        count = add_if_known(ranks, count, shc_survey_find(survey, finding->culprits.items[i]));
    }
    order.detail = SHC_DETAIL_STACKS;
    order.budget_ns *= SHC_STACKS_TAKE_LONGER;
    ask_for(station, order, ranks, count, survey);
}

/* ---- The whole ---- */

static shc_status status_of(const shc_finding *finding)
{
    switch (finding->verdict) {
    case SHC_VERDICT_MISMATCH:
        return SHC_ERR_MISMATCH;
    case SHC_VERDICT_DEADLOCK:
        return SHC_ERR_DEADLOCK;
    case SHC_VERDICT_DEAD_RANK:
        return SHC_ERR_PEER;
    default:
        return finding->is_overdue ? SHC_ERR_TIMEOUT : SHC_OK;
    }
}

/* Whether a firewall may keep the news from ranks that the job's own network can still tell. */
static bool must_spread(const shc_survey *survey, const shc_finding *finding)
{
    bool misses_some = false;
    for (size_t i = 0; i < survey->count; i++) {
        misses_some |= survey->states[i].head.source > SHC_SOURCE_MUTE;
    }
    return misses_some &&
           (finding->verdict == SHC_VERDICT_MISMATCH || finding->verdict == SHC_VERDICT_DEADLOCK);
}

/* Whom this host could not reach is evidence that the records alone would lack. */
static void record_silences(shc_recorder *recorder, const shc_survey *survey)
{
    shc_few_ranks silences = {0};
    uint64_t hosts[SHC_FEW_RANKS] = {0};
    for (size_t i = 0; i < survey->count && silences.count < SHC_FEW_RANKS; i++) {
        const shc_state_head *head = &survey->states[i].head;
        bool is_new = head->source != SHC_SOURCE_MUTE &&
                      strcmp(head->tried_from, recorder->identity.host_name) == 0;
        for (size_t h = 0; h < silences.count; h++) {
            is_new &= hosts[h] != head->identity.host;
        }
        if (is_new) {
            hosts[silences.count] = head->identity.host;
            shc_few_ranks_add(&silences, head->identity.rank);
        }
    }
    SHC_RECORDER_PUT(recorder->record->silences, silences);
}

/* With NULL `ranks`, all. */
static void tell(shc_station *station, shc_order order, const int *ranks, size_t count)
{
    order.leader = station->self.rank;
    order.budget_ns = shc_canvass_budget_ns(station);
    shc_survey told = {0};
    if (shc_canvass(station, &order, ranks, count, NULL, &told) == SHC_OK) {
        (void)shc_canvass_detour(station, &order, &told);
    }
    shc_survey_free(&told);
}

static void write_rest(shc_watchdog *watchdog, shc_survey *survey, const shc_finding *finding,
                       uint32_t depth)
{
    if (finding->verdict == SHC_VERDICT_NETWORK) {
        record_silences(watchdog->recorder, survey);
    }
    add_details(&watchdog->station, survey, finding, depth);
    if (watchdog->duty == SHC_DUTY_NONE) {
        return; /* this must not replace the report that has overtaken it */
    }
    char *details = shc_report_details(survey, finding);
    char *text;
    write_json(watchdog, survey, finding);
    if (asprintf(&text, "%s  %s\n", details != NULL ? details : "", shc_last_error()) >= 0) {
        shc_write_stderr(text);
        free(text);
    }
    free(details);
}

/* Only the waits that it speaks of are spared another. */
static void spread_warning(shc_watchdog *watchdog, const shc_notice *notice,
                           const shc_finding *finding)
{
    shc_ranks waiters = {0};
    for (const shc_party *party = finding->parties; party < finding->parties + finding->party_count;
         party++) {
        for (size_t i = 0; party->stall != NULL && i < party->ranks.count; i++) {
            (void)shc_ranks_add(&waiters, party->ranks.items[i]); /* or there is a second */
        }
    }
    shc_ranks_sort(&waiters);
    if (shc_ranks_have(&waiters, watchdog->station.self.rank)) {
        shc_watchdog_heed(watchdog, notice, false);
    }
    tell(&watchdog->station, (shc_order){.kind = SHC_ORDER_NOTICE, .notice = *notice},
         waiters.items, waiters.count);
    shc_ranks_free(&waiters);
}

static void spread_sentence(shc_watchdog *watchdog, shc_notice *notice, const shc_survey *survey,
                            const shc_finding *finding)
{
    /* The notice, its detour and the sites may each take a budget. */
    uint64_t budgets = 4 + (finding->verdict == SHC_VERDICT_STRAGGLER ? SHC_STACKS_TAKE_LONGER : 0);
    notice->hold_ns =
        shc_min(budgets * shc_canvass_budget_ns(&watchdog->station), SHC_LONGEST_BUDGET_NS);
    bool names_culprits = finding->verdict == SHC_VERDICT_DEAD_RANK ||
                          (finding->verdict == SHC_VERDICT_STRAGGLER && finding->party_count > 0 &&
                           finding->parties[0].role != SHC_ROLE_WAITING);
    for (size_t i = 0; names_culprits && i < finding->culprits.count; i++) {
        shc_few_ranks_add(&notice->culprits, finding->culprits.items[i]);
    }
    shc_watchdog_heed(watchdog, notice, must_spread(survey, finding));
    tell(&watchdog->station, (shc_order){.kind = SHC_ORDER_NOTICE, .notice = *notice}, NULL, 0);
}

void shc_publish(shc_watchdog *watchdog, shc_survey *survey, const shc_finding *finding,
                 uint32_t depth)
{
    shc_notice notice = {.verdict = finding->verdict, .status = status_of(finding)};
    shc_report_summary(survey, finding, notice.summary);
    shc_warn("%s", notice.summary);
    if (notice.status == SHC_OK) {
        const shc_sentence *latest = watchdog->sentences;
        spread_warning(watchdog, &notice, finding);
        watchdog->duty = watchdog->sentences == latest ? SHC_DUTY_DETAILING : SHC_DUTY_NONE;
        write_rest(watchdog, survey, finding, depth);
        return;
    }
    spread_sentence(watchdog, &notice, survey, finding);
    if (finding->verdict == SHC_VERDICT_DEAD_RANK) {
        write_json(watchdog, survey, finding); /* there may be no time for the sites */
    }
    write_rest(watchdog, survey, finding, depth);
    shc_watchdog_release(watchdog);
    tell(&watchdog->station, (shc_order){.kind = SHC_ORDER_RELEASE}, NULL, 0);
}
