/* Runs visits to their end, and parses what they bring. */
#include "diag/watchdog/canvass.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/watchdog/dial.h"
#include "diag/watchdog/visit.h"

#define INTRODUCTION_NS SHC_SECOND

enum {
    MOST_ROUNDS = 8,        /* each finds the ranks that are one more communicator away */
    MOST_SEARCHES = 16,     /* in each, for ranks that have come back */
    CALLS_IN_ALL = 1 << 16, /* that a survey holds */
    LEAST_DEPTH = 4
};

uint64_t shc_canvass_budget_ns(const shc_station *station)
{
    return shc_min(SHC_SECOND + station->directory.count * 200 * SHC_MICROSECOND,
                   SHC_LONGEST_BUDGET_NS / SHC_STACKS_TAKE_LONGER);
}

uint32_t shc_canvass_depth(const shc_station *station, size_t most)
{
    size_t share = CALLS_IN_ALL / shc_max(station->directory.count, 1);
    return (uint32_t)shc_min(shc_max(share, LEAST_DEPTH), most);
}

static shc_status interrupted(void)
{
    return shc_fail(SHC_ERR_STATE, "the survey was given up");
}

static shc_status await_visit(shc_station *station, shc_visit *visit, shc_survey *survey)
{
    shc_status status = SHC_OK;
    shc_visit_collect(visit, survey, &status);
    for (uint64_t next_ns; status == SHC_OK && (next_ns = shc_visit_advance(visit)) != 0;) {
        status = status == SHC_OK && !shc_station_wait(station, next_ns) ? interrupted() : status;
    }
    status = status == SHC_OK ? shc_wire_get_states(shc_visit_states(visit), survey) : status;
    shc_survey_sort(survey);
    return status;
}

shc_status shc_canvass(shc_station *station, const shc_order *order, const int *ranks, size_t count,
                       const shc_contact *via, shc_survey *survey)
{
    shc_directory copy = {0};
    SHC_TRY(shc_directory_add(&copy, station->directory.contacts, station->directory.count, true));
    for (size_t i = 0; i < copy.count; i++) {
        copy.contacts[i].is_wanted = ranks == NULL;
    }
    for (size_t i = 0; i < count; i++) {
        shc_contact *contact = shc_directory_find(&copy, ranks[i]);
        if (contact != NULL) {
            contact->is_wanted = true;
        }
    }
    shc_visit *visit = shc_visit_start(station, order, copy.contacts, copy.count, via);
    if (visit == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a survey of %zu ranks", copy.count);
    }
    shc_status status = await_visit(station, visit, survey);
    shc_visit_free(visit);
    return status;
}

/* `answer` stays empty if the contact gives none. */
static shc_status ask_for_contacts(shc_station *station, const shc_contact *contact,
                                   shc_bytes *answer)
{
    uint64_t deadline_ns = shc_now_ns() + INTRODUCTION_NS;
    shc_dial dial = {0};
    shc_link *link = NULL;
    shc_message_kind kind;
    bool may_go_on = true;
    shc_dial_start(&dial, &station->board, &station->self, contact);
    while (may_go_on && shc_now_ns() < deadline_ns &&
           (link != NULL ? link->fd >= 0 && !shc_link_receive(link, &kind, answer)
                         : shc_dial_is_ringing(&dial))) {
        may_go_on = shc_station_wait(station, deadline_ns);
        if (link == NULL && (link = shc_dial_take(&dial)) != NULL) {
            shc_link_send(link, SHC_MESSAGE_INTRODUCE, NULL);
        }
    }
    shc_dial_end(&dial);
    shc_switchboard_hang_up(link);
    return may_go_on ? SHC_OK : interrupted();
}

shc_status shc_canvass_contacts(shc_station *station, const shc_contact *contact)
{
    shc_bytes answer = {0};
    shc_contact *contacts = NULL;
    size_t count = 0;
    int rank = contact->rank; /* the directory may move while we wait */
    shc_status status = ask_for_contacts(station, contact, &answer);
    if (status == SHC_OK) {
        status = answer.size > 0
                     ? shc_wire_get_contacts(&answer, &contacts, &count)
                     : shc_fail(SHC_ERR_PEER, "the watchdog of rank %d does not answer", rank);
    }
    if (status == SHC_OK) {
        status = shc_directory_add(&station->directory, contacts, count, false);
    }
    free(contacts);
    free(answer.data);
    return status;
}

static bool knows_strangers(const shc_station *station, const shc_state *state)
{
    for (size_t i = 0; state->head.source == SHC_SOURCE_ITSELF && i < state->comm_count; i++) {
        const shc_comm_facts *facts = &state->comms[i].facts;
        if (!shc_comm_is_forming(facts) && !shc_directory_has_members(&station->directory, facts)) {
            return true;
        }
    }
    return false;
}

static bool seems_gone(const shc_state *state)
{
    return state->head.source == SHC_SOURCE_REFUSED ||
           (shc_state_is_known(state) && state->head.presence.life == SHC_LIFE_LEFT);
}

/* A rank that shares a communicator with that one, which the station is not in. NULL if none does.
 */
static const shc_state *find_acquaintance(const shc_station *station, const shc_survey *survey,
                                          int rank)
{
    const shc_state *own = shc_survey_find(survey, station->self.rank);
    for (const shc_state *state = survey->states; state < survey->states + survey->count; state++) {
        for (size_t i = 0; state->head.source == SHC_SOURCE_ITSELF && i < state->comm_count; i++) {
            const shc_comm_entry *comm = &state->comms[i];
            if (!comm->tally.failed && shc_facts_have_member(&comm->facts, rank) &&
                (own == NULL || shc_state_comm(own, comm->facts.id) == NULL)) {
                return state;
            }
        }
    }
    return NULL;
}

/* A rank that seems gone may have come back with a new watchdog, to other ranks than ours. */
static shc_status meet_strangers(shc_station *station, const shc_survey *survey)
{
    uint64_t deadline_ns = shc_now_ns() + INTRODUCTION_NS;
    int searches = 0;
    for (size_t i = 0; i < survey->count && shc_now_ns() < deadline_ns; i++) {
        const shc_state *state = &survey->states[i];
        const shc_state *guide = knows_strangers(station, state) ? state : NULL;
        if (seems_gone(state) && searches++ < MOST_SEARCHES) {
            guide = find_acquaintance(station, survey, shc_state_rank(state));
        }
        const shc_contact *contact =
            guide != NULL ? shc_directory_find(&station->directory, shc_state_rank(guide)) : NULL;
        if (contact != NULL && shc_canvass_contacts(station, contact) == SHC_ERR_STATE) {
            return SHC_ERR_STATE;
        }
    }
    return SHC_OK;
}

shc_status shc_canvass_job(shc_station *station, const shc_order *order, const shc_contact *via,
                           shc_survey *survey)
{
    uint64_t known = 0;
    for (int round = 0; round < MOST_ROUNDS && known != station->directory.arrivals; round++) {
        known = station->directory.arrivals;
        shc_survey_free(survey);
        SHC_TRY(shc_canvass(station, order, NULL, 0, via, survey));
        SHC_TRY(meet_strangers(station, survey));
    }
    return SHC_OK;
}

shc_status shc_canvass_detour(shc_station *station, const shc_order *order, shc_survey *survey)
{
    int *silent = calloc(survey->count + 1, sizeof *silent);
    if (silent == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a survey of %zu ranks", survey->count);
    }
    size_t count = 0;
    const shc_contact *via = NULL;
    for (const shc_state *state = survey->states; state < survey->states + survey->count; state++) {
        if (state->head.source > SHC_SOURCE_MUTE) {
            silent[count++] = shc_state_rank(state);
        } else if (state->head.source == SHC_SOURCE_ITSELF &&
                   state->head.identity.host != station->self.host) {
            via = shc_directory_find(&station->directory, shc_state_rank(state));
        }
    }
    shc_status status =
        count > 0 && via != NULL ? shc_canvass(station, order, silent, count, via, survey) : SHC_OK;
    free(silent);
    return status;
}
