/* Spreads a visit over its branches. */
#include "diag/watchdog/visit.h"

#include <stdlib.h>

#include "base/clock.h"
#include "diag/watchdog/dial.h"
#include "diag/watchdog/excerpt.h"

/* A rank that has not picked up after this long gets rivals, and a host-mate has its record read.
 */
#define RING_NS (100 * SHC_MILLISECOND)

enum {
    FAN_OUT = 8,
    MOST_TRIES = 15 /* of one branch: 1, then 2, 4 and 8 more */
};

/* Some consecutive contacts: one host-mate, or whole hosts. */
typedef struct branch {
    const shc_contact *contacts;
    size_t count;
    bool is_mate;
    shc_dial dials[MOST_TRIES];
    size_t tried;
    uint64_t widen_ns; /* when to try more */
    shc_link *link;    /* to the rank that has taken the branch on */
    bool is_done;
} branch;

struct shc_visit {
    shc_station *station;
    shc_order order;
    uint64_t start_ns;
    shc_contact *contacts;
    shc_contact via;
    bool has_via;
    bool owes_own_state;
    shc_bytes states;
    shc_survey *survey; /* or NULL */
    shc_status *status;
    size_t branch_count;
    branch branches[];
};

/* ---- Planning ---- */

static int by_host(const void *left, const void *right)
{
    const shc_contact *a = left;
    const shc_contact *b = right;
    return a->host != b->host ? (a->host > b->host) - (a->host < b->host) : a->rank - b->rank;
}

static size_t host_end(const shc_contact *contacts, size_t count, size_t first)
{
    size_t end = first;
    while (end < count && contacts[end].host == contacts[first].host) {
        end++;
    }
    return end;
}

/* Drops the hosts of which no rank is wanted, and returns how many contacts are left. */
static size_t drop_unwanted(shc_contact *contacts, size_t count)
{
    size_t kept = 0;
    for (size_t first = 0, end; first < count; first = end) {
        bool is_wanted = false;
        end = host_end(contacts, count, first);
        for (size_t i = first; i < end; i++) {
            is_wanted |= contacts[i].is_wanted != 0;
        }
        if (is_wanted) {
            memmove(contacts + kept, contacts + first, (end - first) * sizeof *contacts);
            kept += end - first;
        }
    }
    return kept;
}

static branch *add_branch(shc_visit *visit, const shc_contact *contacts, size_t count)
{
    branch *added = &visit->branches[visit->branch_count++];
    *added = (branch){.contacts = contacts, .count = count};
    return added;
}

static void plan(shc_visit *visit, size_t count)
{
    const shc_contact *self = &visit->station->self;
    const shc_contact *contacts = visit->contacts;
    size_t share = shc_divide_up(count, FAN_OUT);
    branch *growing = NULL;
    for (size_t first = 0, end; first < count; first = end) {
        if (contacts[first].host != self->host) {
            end = host_end(contacts, count, first);
            growing = growing != NULL && growing->count < share
                          ? growing
                          : add_branch(visit, contacts + first, 0);
            growing->count += end - first;
            continue;
        }
        end = first + 1;
        growing = NULL;
        if (contacts[first].token == self->token) {
            visit->owes_own_state = contacts[first].is_wanted != 0;
        } else if (contacts[first].is_wanted) {
            add_branch(visit, contacts + first, 1)->is_mate = true;
        }
    }
}

shc_visit *shc_visit_start(shc_station *station, const shc_order *order, shc_contact *contacts,
                           size_t count, const shc_contact *via)
{
    if (count > 0) {
        qsort(contacts, count, sizeof *contacts, by_host);
    }
    count = drop_unwanted(contacts, count);
    size_t most_branches = FAN_OUT + 2; /* one may be cut short by our host, and one by the end */
    for (size_t i = 0; i < count; i++) {
        most_branches += contacts[i].host == station->self.host;
    }
    shc_visit *visit = malloc(sizeof *visit + most_branches * sizeof(branch));
    if (visit == NULL) {
        free(contacts);
        return NULL;
    }
    *visit = (shc_visit){
        .station = station, .order = *order, .start_ns = shc_now_ns(), .contacts = contacts};
    if (via != NULL) {
        visit->via = *via;
        visit->has_via = true;
        add_branch(visit, contacts, count);
    } else {
        plan(visit, count);
    }
    return visit;
}

/* ---- One branch ---- */

static uint64_t deadline_ns(const shc_visit *visit)
{
    return visit->start_ns + visit->order.budget_ns;
}

static size_t most_tries(const shc_visit *visit, const branch *b)
{
    return visit->has_via ? 1 : shc_min(b->count, MOST_TRIES);
}

/* From both ends in turn, so that a silent host at one of them costs little. */
static const shc_contact *candidate(const shc_visit *visit, const branch *b, size_t try)
{
    return visit->has_via ? &visit->via
                          : &b->contacts[try % 2 == 0 ? try / 2 : b->count - 1 - try / 2];
}

static void hang_up(branch *b)
{
    for (size_t try = 0; try < b->tried; try++) {
        shc_dial_end(&b->dials[try]);
    }
    shc_switchboard_hang_up(b->link);
    b->link = NULL;
    b->is_done = true;
}

/* Says of each rank what the silence was like. A rank that was never tried is left out: nothing is
 * known of it, unless it is that nobody in its branch could be reached. */
static void report_silence(shc_visit *visit, branch *b)
{
    bool all_unreachable = b->tried > 0;
    for (size_t try = 0; try < b->tried; try++) {
        all_unreachable &= shc_dial_end(&b->dials[try]) == SHC_SOURCE_UNREACHABLE;
    }
    for (size_t i = 0; i < b->count; i++) {
        size_t try = shc_min(2 * i, 2 * (b->count - 1 - i) + 1);
        if (b->contacts[i].is_wanted && (try < b->tried || all_unreachable)) {
            shc_excerpt_put_silence(&visit->states, visit->station, &b->contacts[i],
                                    try < b->tried ? shc_dial_end(&b->dials[try])
                                                   : SHC_SOURCE_UNREACHABLE);
        }
    }
}

static void give_up(shc_visit *visit, branch *b)
{
    bool has_record = b->is_mate && shc_excerpt_put_mate(&visit->states, visit->station,
                                                         &visit->order, b->contacts, true);
    if (!has_record && !visit->has_via) {
        report_silence(visit, b);
    }
    hang_up(b);
}

static void hand_over(shc_visit *visit, branch *b, uint64_t now_ns)
{
    shc_order order = visit->order;
    shc_bytes message = {0};
    order.budget_ns = (deadline_ns(visit) - now_ns) / 4 * 3; /* the rest is for its answer */
    shc_wire_put_visit(&message, &order, b->contacts, b->count);
    shc_link_send(b->link, SHC_MESSAGE_VISIT, &message);
    free(message.data);
}

static void await_answer(shc_visit *visit, branch *b)
{
    shc_message_kind kind;
    shc_bytes answer;
    if (shc_link_receive(b->link, &kind, &answer)) {
        answer.size = kind == SHC_MESSAGE_ANSWER ? answer.size : 0;
        if (visit->survey == NULL) {
            shc_bytes_add(&visit->states, answer.data, answer.size);
        } else if (*visit->status == SHC_OK) {
            *visit->status = shc_wire_get_states(&answer, visit->survey);
        }
        free(answer.data);
        hang_up(b);
    } else if (b->link->fd < 0) { /* it has ended meanwhile, so another must take over */
        shc_switchboard_hang_up(b->link);
        b->link = NULL;
        for (size_t try = 0; try < b->tried; try++) {
            b->dials[try].was_refused |= b->dials[try].was_ignored;
            b->dials[try].was_ignored = false;
        }
    }
}

static bool is_ringing(const branch *b)
{
    bool is_ringing = false;
    for (size_t try = 0; try < b->tried; try++) {
        is_ringing |= shc_dial_is_ringing(&b->dials[try]);
    }
    return is_ringing;
}

static void widen(shc_visit *visit, branch *b, uint64_t now_ns)
{
    shc_station *station = visit->station;
    size_t end = shc_min(2 * b->tried + 1, most_tries(visit, b));
    while (b->tried < end && shc_dial_start(&b->dials[b->tried], &station->board, &station->self,
                                            candidate(visit, b, b->tried))) {
        b->tried++;
    }
    b->widen_ns = is_ringing(b) || b->tried < end ? now_ns + RING_NS : now_ns;
}

static void find_taker(shc_visit *visit, branch *b, uint64_t now_ns)
{
    for (size_t try = 0; try < b->tried; try++) {
        if ((b->link = shc_dial_take(&b->dials[try])) != NULL) {
            hand_over(visit, b, now_ns);
            return;
        }
    }
    if (is_ringing(b) && now_ns < b->widen_ns) {
        return;
    }
    if (!is_ringing(b) && b->tried == most_tries(visit, b)) {
        give_up(visit, b);
    } else if (b->is_mate && b->tried > 0 &&
               shc_excerpt_put_mate(&visit->states, visit->station, &visit->order, b->contacts,
                                    false)) {
        hang_up(b);
    } else {
        widen(visit, b, now_ns);
    }
}

/* ---- The whole ---- */

void shc_visit_collect(shc_visit *visit, shc_survey *survey, shc_status *status)
{
    visit->survey = survey;
    visit->status = status;
}

uint64_t shc_visit_advance(shc_visit *visit)
{
    uint64_t now_ns = shc_now_ns();
    uint64_t next_ns = UINT64_MAX;
    bool is_dialling = false;
    for (branch *b = visit->branches; b < visit->branches + visit->branch_count; b++) {
        if (!b->is_done && b->link != NULL) {
            await_answer(visit, b);
        }
        if (!b->is_done && now_ns >= deadline_ns(visit)) {
            give_up(visit, b);
        }
        if (!b->is_done && b->link == NULL) {
            find_taker(visit, b, now_ns);
        }
        if (!b->is_done) {
            is_dialling |= b->link == NULL;
            next_ns = shc_min(
                next_ns, shc_min(deadline_ns(visit), b->link != NULL ? UINT64_MAX : b->widen_ns));
        }
    }
    /* Its own state may take long, so the others are set to work first. */
    if (visit->owes_own_state && (!is_dialling || now_ns >= visit->start_ns + RING_NS)) {
        visit->owes_own_state = false;
        shc_excerpt_put_own(&visit->states, visit->station, &visit->order);
    }
    return next_ns != UINT64_MAX ? next_ns : 0;
}

const shc_bytes *shc_visit_states(const shc_visit *visit)
{
    return &visit->states;
}

void shc_visit_free(shc_visit *visit)
{
    for (size_t i = 0; i < visit->branch_count; i++) {
        hang_up(&visit->branches[i]);
    }
    free(visit->states.data);
    free(visit->contacts);
    free(visit);
}
