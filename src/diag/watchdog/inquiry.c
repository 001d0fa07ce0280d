/* An inquiry: surveys the job until it is sure of the verdict, and decides whether to report it. */
#include "diag/recorder/reader.h"
#include "diag/watchdog/canvass.h"
#include "diag/watchdog/parts.h"

/* A mismatch is certain when two ranks differ, but who is in the minority is not. So the rest get
 * some time to make the call: little if they cannot change that. */
#define DECIDED_GRACE_NS (300 * SHC_MILLISECOND)
#define UNDECIDED_GRACE_NS (2 * SHC_SECOND)
#define FIRST_GAP_NS (5 * SHC_MILLISECOND)
#define LONGEST_GAP_NS (200 * SHC_MILLISECOND)
/* Just after a stopped rank has gone on, its data has yet to reach the ranks that wait for it. */
#define ARRIVAL_NS (500 * SHC_MILLISECOND)

enum {
    USUAL_DEPTH = 16
};

typedef struct inquiry {
    shc_watchdog *watchdog;
    shc_order order;
    uint64_t start_ns;
    uint64_t stalled_ns; /* this rank's longest stall, at the start */
    bool takes_detours;
    shc_survey survey;
    shc_finding finding;
} inquiry;

/* The steps of an inquiry return this when it is to give way to another. */
#define GAVE_WAY SHC_ERR_STATE

static shc_status rest(const inquiry *q, uint64_t ns)
{
    for (uint64_t deadline_ns = shc_now_ns() + ns; shc_now_ns() < deadline_ns;) {
        if (!shc_station_wait(&q->watchdog->station, deadline_ns)) {
            return GAVE_WAY;
        }
    }
    return SHC_OK;
}

static bool is_stalled(const shc_state *state)
{
    bool is_stalled = false;
    for (size_t i = 0; i < state->comm_count; i++) {
        is_stalled |= state->comms[i].stall.epoch != 0 && !state->comms[i].tally.failed;
    }
    return is_stalled;
}

static bool has_rival(const inquiry *q)
{
    const shc_contact *self = &q->watchdog->station.self;
    for (size_t i = 0; i < q->survey.count; i++) {
        const shc_state *state = &q->survey.states[i];
        /* With no channel at all, nobody can say that it leads, and the lowest that could does. */
        bool could_lead = self->local_port == 0 && shc_state_rank(state) < self->rank &&
                          state->head.process == SHC_PROCESS_ALIVE && is_stalled(state);
        if (could_lead || (state->head.leader >= 0 && state->head.leader != self->rank)) {
            return true;
        }
    }
    return false;
}

/* An abort fails only one communicator, and a sentence fails all. So its news is waited for as long
 * as it may still come. */
static bool has_missed(const shc_state *other, const shc_comm_entry *ours)
{
    shc_status status = (shc_status)other->head.failure.status;
    /* An earlier creation by the same ranks had the same id. */
    if (status == SHC_OK || ours == NULL || ours->tally.failed ||
        shc_comm_is_forming(&ours->facts)) {
        return false;
    }
    return status != SHC_ERR_ABORTED ||
           (other->head.presence.life != SHC_LIFE_IN_JOB && ours->stall.stalled_ns >= ARRIVAL_NS);
}

static void take_failure(shc_watchdog *watchdog, const shc_state_head *other)
{
    shc_notice notice = {.verdict = SHC_VERDICT_DEAD_RANK, .culprits = other->losses};
    notice.status = shc_fail_after(other->identity.rank, other->identity.host_name,
                                   (shc_status)other->failure.status, other->failure.error);
    shc_copy_text(notice.summary, sizeof notice.summary, shc_last_error());
    shc_watchdog_heed(watchdog, &notice, false);
}

/* A rank that was stopped or cut off may have missed the report that failed its communicators, and
 * one that is out of descriptors cannot connect to all whom it has to tell. */
static bool catch_up(const inquiry *q)
{
    const shc_state *own = shc_survey_find(&q->survey, q->watchdog->station.self.rank);
    for (size_t i = 0; own != NULL && i < q->survey.count; i++) {
        const shc_state *other = &q->survey.states[i];
        for (size_t c = 0; c < other->comm_count; c++) {
            if (other->comms[c].tally.failed &&
                has_missed(other, shc_state_comm(own, other->comms[c].facts.id))) {
                take_failure(q->watchdog, &other->head);
                return true;
            }
        }
    }
    return false;
}

static shc_status look(inquiry *q)
{
    shc_station *station = &q->watchdog->station;
    shc_finding_free(&q->finding);
    q->order.budget_ns = shc_canvass_budget_ns(station) / (q->watchdog->is_in_haste ? 2 : 1);
    q->watchdog->is_in_haste = false;
    SHC_TRY(shc_canvass_job(station, &q->order, NULL, &q->survey));
    SHC_TRY(q->takes_detours ? shc_canvass_detour(station, &q->order, &q->survey) : SHC_OK);
    if (q->watchdog->duty == SHC_DUTY_NONE || has_rival(q) || catch_up(q)) {
        return GAVE_WAY;
    }
    return shc_analyse(&q->survey, &q->finding);
}

static bool is_proven(shc_verdict verdict)
{
    return verdict == SHC_VERDICT_MISMATCH || verdict == SHC_VERDICT_DEADLOCK ||
           verdict == SHC_VERDICT_DEAD_RANK;
}

static bool deserves_report(const inquiry *q)
{
    const shc_finding *finding = &q->finding;
    if (finding->verdict == SHC_VERDICT_NONE) {
        return false;
    }
    if (is_proven(finding->verdict) || finding->is_overdue) {
        return true;
    }
    return finding->is_news &&
           (finding->is_due || finding->verdict == SHC_VERDICT_SUSPECTED_DEADLOCK);
}

static shc_status settle_mismatch(inquiry *q)
{
    uint32_t most_depth = shc_canvass_depth(&q->watchdog->station, SHC_RECORD_CALLS);
    uint64_t used_ns = shc_min(q->stalled_ns, UNDECIDED_GRACE_NS / 2);
    for (uint64_t gap_ns = FIRST_GAP_NS; q->finding.verdict == SHC_VERDICT_MISMATCH;
         gap_ns = shc_min(2 * gap_ns, LONGEST_GAP_NS)) {
        uint64_t grace_ns = q->finding.is_decided ? DECIDED_GRACE_NS : UNDECIDED_GRACE_NS - used_ns;
        if (q->finding.needs_history && q->order.depth < most_depth) {
            q->order.depth = most_depth;
        } else if (q->finding.is_complete || shc_now_ns() >= q->start_ns + grace_ns) {
            break;
        } else {
            SHC_TRY(rest(q, gap_ns));
        }
        SHC_TRY(look(q));
    }
    return SHC_OK;
}

/* A survey is not taken at one instant. Only ranks that have not moved between two of them were all
 * stuck at once. Returns whether the verdict stands. */
static shc_status confirm(inquiry *q, bool *stands)
{
    shc_verdict verdict = q->finding.verdict;
    uint64_t proof = q->finding.proof;
    bool is_cycle = verdict == SHC_VERDICT_DEADLOCK || verdict == SHC_VERDICT_SUSPECTED_DEADLOCK;
    q->takes_detours = verdict != SHC_VERDICT_DEADLOCK;
    SHC_TRY(is_cycle ? rest(q, LONGEST_GAP_NS) : SHC_OK);
    SHC_TRY(verdict == SHC_VERDICT_NETWORK ? rest(q, ARRIVAL_NS) : SHC_OK);
    SHC_TRY(look(q));
    *stands = q->finding.verdict == verdict && (!is_cycle || q->finding.proof == proof);
    return SHC_OK;
}

static shc_status find_cause(inquiry *q, bool *reports)
{
    enum {
        MOST_CHANGES = 3 /* then the job is still moving, and the next inquiry will see */
    };
    SHC_TRY(look(q));
    for (int i = 0; i < MOST_CHANGES && !*reports && deserves_report(q); i++) {
        if (q->finding.verdict == SHC_VERDICT_MISMATCH) {
            SHC_TRY(settle_mismatch(q));
            *reports = q->finding.verdict == SHC_VERDICT_MISMATCH;
        } else if (q->finding.verdict == SHC_VERDICT_DEAD_RANK) {
            *reports = true;
        } else {
            SHC_TRY(confirm(q, reports));
        }
    }
    *reports = *reports && deserves_report(q);
    return SHC_OK;
}

/* Also notes how long it has been stalled. */
static bool has_stake(inquiry *q)
{
    shc_state own;
    bool has_comm = false;
    (void)shc_record_read(q->watchdog->recorder->fd, 0, &own, NULL);
    for (size_t i = 0; i < own.comm_count; i++) {
        if (!own.comms[i].tally.failed) {
            has_comm = true;
            q->stalled_ns = shc_max(q->stalled_ns, own.comms[i].stall.stalled_ns);
        }
    }
    shc_state_free(&own);
    return has_comm;
}

bool shc_inquire(shc_watchdog *watchdog)
{
    const shc_station *station = &watchdog->station;
    inquiry q = {.watchdog = watchdog,
                 .order = {.kind = SHC_ORDER_SURVEY,
                           .leader = station->self.rank,
                           .depth = shc_canvass_depth(station, USUAL_DEPTH)},
                 .start_ns = shc_now_ns()};
    bool reports = false;
    shc_status status = has_stake(&q) ? find_cause(&q, &reports) : SHC_OK;
    if (status == SHC_OK && reports) {
        watchdog->duty = SHC_DUTY_REPORTING;
        shc_publish(watchdog, &q.survey, &q.finding, q.order.depth);
    }
    shc_finding_free(&q.finding);
    shc_survey_free(&q.survey);
    return status != GAVE_WAY;
}
