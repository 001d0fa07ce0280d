/* Surveys a job through one of its watchdogs, which can read its host-mates' records. */
#include "diag/watchdog/status.h"

#include <stdlib.h>

#include "base/error.h"
#include "diag/watchdog/canvass.h"

enum {
    DEPTH = 16
};

/* The command does this itself, at no cost to the job. Most ranks are in the same few places. */
static void resolve_sites(shc_station *station, shc_survey *survey)
{
    struct {
        shc_site address;
        shc_site resolved;
    } known[32] = {0};
    for (shc_state *state = survey->states; state < survey->states + survey->count; state++) {
        for (shc_site *site = state->sites; site < state->sites + state->site_count; site++) {
            size_t place = shc_hash_word(0, site->offset) % SHC_COUNT_OF(known);
            shc_site *address = &known[place].address;
            if (site->kind != SHC_SITE_ADDRESS) {
                continue;
            }
            if (address->key == 0 || address->offset != site->offset ||
                address->build != site->build || strcmp(address->file, site->file) != 0) {
                *address = known[place].resolved = *site;
                shc_symbols_resolve(&station->symbols, &known[place].resolved);
            }
            known[place].resolved.key = site->key;
            *site = known[place].resolved;
        }
    }
}

static shc_status survey_through(shc_station *station, const shc_contact *door, bool with_stacks,
                                 shc_survey *survey)
{
    SHC_TRY(shc_switchboard_open(&station->board));
    SHC_TRY(shc_canvass_contacts(station, door));
    shc_order order = {.kind = SHC_ORDER_PEEK,
                       .leader = -1,
                       .depth = shc_canvass_depth(station, DEPTH),
                       .detail = with_stacks ? SHC_DETAIL_STACKS : SHC_DETAIL_SITES,
                       .budget_ns = (with_stacks ? SHC_STACKS_TAKE_LONGER : 2) *
                                    shc_canvass_budget_ns(station)};
    SHC_TRY(shc_canvass_job(station, &order, door, survey));
    if (survey->count == 0) {
        return shc_fail(SHC_ERR_PEER, "the watchdog of rank %d does not answer", door->rank);
    }
    resolve_sites(station, survey);
    return SHC_OK;
}

shc_status shc_status_survey(const shc_identity *identity, const shc_door *door, bool with_stacks,
                             shc_survey *survey)
{
    shc_station station = {.self = {.network = shc_own_network()}};
    shc_contact contact = {.network = station.self.network,
                           .secret = {door->secret[0], door->secret[1]},
                           .rank = identity->rank,
                           .local_port = (uint16_t)door->port};
    *survey = (shc_survey){0};
    shc_status status = survey_through(&station, &contact, with_stacks, survey);
    if (status != SHC_OK) {
        shc_survey_free(survey);
    }
    shc_switchboard_close(&station.board);
    shc_symbols_free(station.symbols);
    free(station.directory.contacts);
    return status;
}
