/* The watchdog's thread: it serves its rank and other watchdogs, and starts inquiries. It goes on
 * serving while one of its own waits. */
#include <stdlib.h>

#include "diag/recorder/reader.h"
#include "diag/watchdog/parts.h"
#include "diag/watchdog/visit.h"

#define PULSE_NS (500 * SHC_MILLISECOND)
/* Ranks stall together. Each doubling of their number waits longer by about the time in which an
 * inquiry reaches all, and so is mostly spared its own. */
#define STAGGER_NS (15 * SHC_MILLISECOND)
#define STAGGER_NS_PER_RANK (10 * SHC_MICROSECOND)
#define INQUIRY_GAP_NS (100 * SHC_MILLISECOND)
#define FAREWELL_NS (200 * SHC_MILLISECOND)

/* A visit that another station has asked for. */
typedef struct shc_errand {
    shc_link *link;
    shc_visit *visit;
    bool is_question; /* and so of no use once the caller has hung up */
    struct shc_errand *next;
} shc_errand;

/* ---- Its own state ---- */

static const shc_stall *live_stall(const shc_comm_entry *comm)
{
    return comm->stall.epoch != 0 && !comm->tally.failed ? &comm->stall : NULL;
}

static shc_status answer(shc_station *station, size_t depth, shc_state *state, shc_bytes *hearsay)
{
    const shc_watchdog *watchdog = (const shc_watchdog *)station;
    SHC_TRY(shc_record_read(watchdog->recorder->fd, depth, state, NULL));
    state->head.source = SHC_SOURCE_ITSELF;
    bool leads = watchdog->duty == SHC_DUTY_INQUIRING || watchdog->duty == SHC_DUTY_REPORTING;
    state->head.leader = leads ? station->self.rank : -1;
    for (size_t i = 0; i < state->comm_count; i++) {
        const shc_stall *stall = live_stall(&state->comms[i]);
        state->head.warned |=
            stall != NULL && stall->epoch == watchdog->warned_epoch ? watchdog->warned : 0;
    }
    shc_lifelines_put_farewells(&watchdog->lifelines, hearsay);
    return SHC_OK;
}

/* ---- Notices ---- */

static void note_losses(shc_watchdog *watchdog, const shc_few_ranks *losses)
{
    for (size_t i = 0; i < losses->count; i++) {
        shc_few_ranks_add(&watchdog->losses, losses->ranks[i]);
        SHC_RECORDER_PUT(watchdog->recorder->record->losses, watchdog->losses);
    }
}

/* The warning holds for as long as the rank's longest wait goes on. */
static void note_warning(shc_watchdog *watchdog, shc_verdict verdict)
{
    shc_state own;
    if (shc_record_read(watchdog->recorder->fd, 0, &own, NULL) != SHC_OK) {
        return;
    }
    const shc_stall *longest = &(shc_stall){0};
    for (size_t i = 0; i < own.comm_count; i++) {
        const shc_stall *stall = live_stall(&own.comms[i]);
        longest = stall != NULL && stall->waited_ns > longest->waited_ns ? stall : longest;
    }
    watchdog->warned =
        (longest->epoch == watchdog->warned_epoch ? watchdog->warned : 0) | 1U << verdict;
    watchdog->warned_epoch = longest->epoch;
    shc_state_free(&own);
}

static void cut_warning_short(shc_watchdog *watchdog)
{
    watchdog->duty = watchdog->duty == SHC_DUTY_DETAILING ? SHC_DUTY_NONE : watchdog->duty;
}

/* The record says so at once: the rank itself may not come back to the library for long. */
static void pass_sentence(shc_watchdog *watchdog, const shc_notice *notice, bool must_spread)
{
    shc_sentence *sentence = malloc(sizeof *sentence);
    if (sentence == NULL) {
        return; /* the rank has deadlines of its own */
    }
    *sentence = (shc_sentence){.due_ns = shc_now_ns() + notice->hold_ns,
                               .status = (shc_status)notice->status,
                               .must_spread = must_spread,
                               .earlier = watchdog->sentences};
    shc_copy_text(sentence->summary, sizeof sentence->summary, notice->summary);
    watchdog->sentences = sentence;
    shc_recorder_set_failure(watchdog->recorder, sentence->status, sentence->summary);
    for (int i = 0; i < SHC_RECORD_COMMS; i++) {
        shc_recorder_fail_comm(&watchdog->recorder->record->comms[i]);
    }
    atomic_store_explicit(watchdog->sentence, sentence, memory_order_release);
    cut_warning_short(watchdog);
    if (notice->hold_ns == 0) {
        shc_watchdog_release(watchdog);
    }
}

void shc_watchdog_release(shc_watchdog *watchdog)
{
    if (watchdog->sentences != NULL && atomic_exchange(&watchdog->sentences->due_ns, 0) != 0) {
        watchdog->wake(watchdog->context);
    }
}

void shc_watchdog_heed(shc_watchdog *watchdog, const shc_notice *notice, bool must_spread)
{
    if (notice->status == SHC_OK) {
        note_warning(watchdog, (shc_verdict)notice->verdict);
        return;
    }
    if (notice->verdict == SHC_VERDICT_DEAD_RANK) {
        note_losses(watchdog, &notice->culprits);
    } else {
        SHC_RECORDER_PUT(watchdog->recorder->record->stragglers, notice->culprits);
    }
    pass_sentence(watchdog, notice, must_spread);
}

/* ---- Calls from other stations ---- */

static void obey(shc_watchdog *watchdog, const shc_order *order)
{
    int rank = watchdog->station.self.rank;
    if (order->kind == SHC_ORDER_PEEK || order->leader == rank) {
        return;
    }
    if (order->kind == SHC_ORDER_RELEASE) {
        shc_watchdog_release(watchdog);
        return;
    }
    if (watchdog->duty == SHC_DUTY_INQUIRING &&
        (order->leader < rank || order->kind == SHC_ORDER_NOTICE)) {
        watchdog->duty = SHC_DUTY_NONE;
    }
    if (order->kind == SHC_ORDER_NOTICE) {
        shc_watchdog_heed(watchdog, &order->notice, false);
    } else if (watchdog->duty == SHC_DUTY_NONE || watchdog->duty == SHC_DUTY_DETAILING) {
        watchdog->looked_ns = shc_now_ns();
        watchdog->inquiry_ns = 0;
    }
}

static bool start_errand(shc_watchdog *watchdog, shc_link *link, const shc_bytes *message)
{
    shc_order order;
    shc_contact *contacts;
    size_t count;
    if (shc_wire_get_visit(message, &order, &contacts, &count) != SHC_OK) {
        return false;
    }
    obey(watchdog, &order);
    shc_visit *visit = shc_visit_start(&watchdog->station, &order, contacts, count, NULL);
    shc_errand *errand = visit != NULL ? malloc(sizeof *errand) : NULL;
    if (errand != NULL) {
        *errand = (shc_errand){.link = link,
                               .visit = visit,
                               .is_question =
                                   order.kind == SHC_ORDER_SURVEY || order.kind == SHC_ORDER_PEEK,
                               .next = watchdog->errands};
        watchdog->errands = errand;
    } else if (visit != NULL) {
        shc_visit_free(visit);
    }
    return errand != NULL;
}

static void take_call(shc_watchdog *watchdog, shc_link *link)
{
    const shc_directory *directory = &watchdog->station.directory;
    shc_message_kind kind;
    shc_bytes message;
    shc_link_receive(link, &kind, &message);
    if (kind == SHC_MESSAGE_LIFELINE) {
        shc_lifelines_accept(&watchdog->lifelines, link, &message);
    } else if (kind == SHC_MESSAGE_INTRODUCE) {
        shc_bytes contacts = {0};
        shc_wire_put_contacts(&contacts, directory->contacts, directory->count);
        shc_link_send(link, SHC_MESSAGE_ANSWER, &contacts);
        shc_switchboard_hang_up(link);
        free(contacts.data);
    } else if (kind != SHC_MESSAGE_VISIT || !start_errand(watchdog, link, &message)) {
        shc_switchboard_hang_up(link);
    }
    free(message.data);
}

static uint64_t run_errands(shc_watchdog *watchdog)
{
    uint64_t next_ns = UINT64_MAX;
    for (shc_errand **place = &watchdog->errands; *place != NULL;) {
        shc_errand *errand = *place;
        bool is_moot = errand->is_question && errand->link->fd < 0;
        uint64_t due_ns = is_moot ? 0 : shc_visit_advance(errand->visit);
        if (due_ns != 0) {
            next_ns = shc_min(next_ns, due_ns);
            place = &errand->next;
            continue;
        }
        shc_link_send(errand->link, SHC_MESSAGE_ANSWER, shc_visit_states(errand->visit));
        shc_switchboard_hang_up(errand->link);
        shc_visit_free(errand->visit);
        *place = errand->next;
        free(errand);
    }
    return next_ns;
}

/* ---- Its rank's communicators, and its lifelines ---- */

static void take_rosters(shc_watchdog *watchdog)
{
    shc_station *station = &watchdog->station;
    for (shc_roster *roster = atomic_exchange(&watchdog->new_rosters, NULL), *next; roster != NULL;
         roster = next) {
        next = roster->link;
        shc_lifelines_set_will(&watchdog->lifelines, (shc_bytes){0});
        /* Without them it reports that it lacks those ranks. */
        (void)shc_directory_add(&station->directory, roster->contacts, roster->count, true);
        const shc_contact *self = shc_directory_find(&station->directory, station->self.rank);
        station->self = self != NULL ? *self : station->self;
        if (roster->next.token != station->self.token) {
            roster->lifeline = shc_lifelines_offer(&watchdog->lifelines, &station->board,
                                                   &station->self, &roster->next);
        }
        roster->link = watchdog->rosters;
        watchdog->rosters = roster;
    }
}

/* A host that takes the connection can be reached, even if its rank is slow to answer. */
static uint64_t answer_rosters(shc_watchdog *watchdog, uint64_t now_ns)
{
    uint64_t next_ns = UINT64_MAX;
    for (shc_roster **place = &watchdog->rosters; *place != NULL;) {
        shc_roster *roster = *place;
        const shc_lifeline *line = roster->lifeline;
        bool is_dialled = line != NULL && line->stage == SHC_LIFELINE_DIALLED;
        bool is_pending = is_dialled || (line != NULL && line->stage == SHC_LIFELINE_OFFERED);
        if (is_pending && now_ns < roster->deadline_ns && !atomic_load(&watchdog->is_stopping)) {
            next_ns = shc_min(next_ns, roster->deadline_ns);
            place = &roster->link;
            continue;
        }
        roster->is_unreachable = is_dialled ? !shc_dial_has_connected(&line->dial)
                                            : line != NULL && line->stage == SHC_LIFELINE_FAILED;
        *place = roster->link;
        shc_roster_release(roster);
    }
    return next_ns;
}

static void write_will(shc_watchdog *watchdog)
{
    shc_state own;
    shc_bytes will = {0};
    if (shc_record_read(watchdog->recorder->fd, 1, &own, NULL) != SHC_OK) {
        return;
    }
    bool is_done = true;
    for (size_t i = 0; i < own.comm_count; i++) {
        is_done &= (own.comms[i].facts.flags & SHC_COMM_FREED) || own.comms[i].tally.failed;
    }
    if (is_done) {
        shc_wire_put_state(&will, &own);
    }
    shc_lifelines_set_will(&watchdog->lifelines, will);
    shc_state_free(&own);
}

static uint64_t watch_lifelines(shc_watchdog *watchdog)
{
    if (atomic_exchange(&watchdog->wants_will, false)) {
        write_will(watchdog);
    }
    shc_lifeline_news news = {0};
    uint64_t next_ns = shc_lifelines_advance(&watchdog->lifelines, &watchdog->station.self, &news);
    note_losses(watchdog, &news.deaths);
    if (news.has_news) {
        shc_watchdog_alert(watchdog, shc_now_ns());
    }
    if (news.is_urgent) {
        watchdog->inquiry_ns = shc_now_ns();
        watchdog->is_in_haste = true;
        cut_warning_short(watchdog);
    }
    return next_ns;
}

/* ---- The loop ---- */

static bool wait_and_serve(shc_station *station, uint64_t deadline_ns)
{
    shc_watchdog *watchdog = (shc_watchdog *)station;
    shc_switchboard_wait(&station->board,
                         shc_min(deadline_ns, shc_min(watchdog->serve_ns, watchdog->pulse_ns)));
    uint64_t now_ns = shc_now_ns();
    if (now_ns >= watchdog->pulse_ns) {
        watchdog->pulse_ns = now_ns + PULSE_NS;
        shc_recorder_pulse(watchdog->recorder);
    }
    take_rosters(watchdog);
    for (shc_link *link; (link = shc_switchboard_answer(&station->board)) != NULL;) {
        take_call(watchdog, link);
    }
    watchdog->serve_ns = watch_lifelines(watchdog);
    watchdog->serve_ns = shc_min(watchdog->serve_ns, answer_rosters(watchdog, now_ns));
    watchdog->serve_ns = shc_min(watchdog->serve_ns, run_errands(watchdog));
    return watchdog->duty == SHC_DUTY_REPORTING || watchdog->duty == SHC_DUTY_DETAILING ||
           (watchdog->duty == SHC_DUTY_INQUIRING && !atomic_load(&watchdog->is_stopping));
}

/* Half of the ranks come last, a quarter before those, and so on. They are picked as if at random,
 * so that any group that stalls has one or two that come well before the rest. */
static uint64_t stagger_ns(const shc_station *station)
{
    size_t ranks = station->directory.count;
    uint64_t lot = shc_hash_word(1, (uint64_t)station->self.rank) >> 32;
    uint64_t steps = 0;
    for (uint64_t share = lot & -lot; share != 0 && share < ranks; share *= 2) {
        steps++;
    }
    return steps * (STAGGER_NS + ranks * STAGGER_NS_PER_RANK);
}

/* Returns whether there was one. */
static bool inquire_if_due(shc_watchdog *watchdog)
{
    uint64_t now_ns = shc_now_ns();
    if (atomic_load(&watchdog->alert_ns) <= watchdog->looked_ns) {
        watchdog->inquiry_ns = 0;
        return false;
    }
    if (watchdog->inquiry_ns == 0) {
        watchdog->inquiry_ns =
            shc_max(now_ns, watchdog->looked_ns + INQUIRY_GAP_NS) + stagger_ns(&watchdog->station);
    }
    if (now_ns < watchdog->inquiry_ns) {
        return false;
    }
    watchdog->inquiry_ns = 0;
    watchdog->duty = SHC_DUTY_INQUIRING;
    if (shc_inquire(watchdog)) {
        watchdog->looked_ns = shc_max(watchdog->looked_ns, now_ns);
    } else {
        watchdog->inquiry_ns = shc_now_ns() + INQUIRY_GAP_NS + stagger_ns(&watchdog->station);
    }
    watchdog->duty = SHC_DUTY_NONE;
    return true;
}

/* Others may depend on its errands for the news that has made its own rank leave. */
static void leave(shc_watchdog *watchdog)
{
    shc_station *station = &watchdog->station;
    uint64_t deadline_ns = shc_now_ns() + SHC_LONGEST_BUDGET_NS;
    take_rosters(watchdog);
    watchdog->serve_ns = 0;
    while ((watchdog->errands != NULL || watchdog->rosters != NULL) && shc_now_ns() < deadline_ns) {
        wait_and_serve(station, deadline_ns);
    }
    shc_state own;
    shc_bytes farewell = {0};
    if (shc_record_read(watchdog->recorder->fd, 1, &own, NULL) == SHC_OK) {
        shc_wire_put_state(&farewell, &own);
        shc_state_free(&own);
    }
    /* With no memory to say that it has failed, it had better pass for dead than for finished. */
    bool is_mute = (farewell.size == 0 || farewell.has_failed) &&
                   watchdog->recorder->record->failure.status != SHC_OK;
    shc_lifelines_end(&watchdog->lifelines, is_mute ? NULL : &farewell);
    free(farewell.data);
    deadline_ns = shc_now_ns() + FAREWELL_NS;
    while (shc_switchboard_is_sending(&station->board) && shc_now_ns() < deadline_ns) {
        shc_switchboard_wait(&station->board, deadline_ns);
    }
}

void *shc_watchdog_thread(void *argument)
{
    shc_watchdog *watchdog = argument;
    watchdog->station.answer = answer;
    watchdog->station.wait = wait_and_serve;
    while (!atomic_load(&watchdog->is_stopping)) {
        if (!inquire_if_due(watchdog)) { /* which may have slept through a ring */
            wait_and_serve(&watchdog->station,
                           watchdog->inquiry_ns != 0 ? watchdog->inquiry_ns : UINT64_MAX);
        }
    }
    leave(watchdog);
    return NULL;
}
