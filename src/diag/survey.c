/* Holds the states of a job's ranks. */
#include "diag/survey.h"

#include <stdlib.h>

#include "base/error.h"

const shc_comm_entry *shc_state_comm(const shc_state *state, uint64_t id)
{
    for (size_t i = 0; i < state->comm_count; i++) {
        if (state->comms[i].facts.id == id) {
            return &state->comms[i];
        }
    }
    return NULL;
}

const shc_site *shc_state_site(const shc_state *state, uint64_t key)
{
    for (size_t i = 0; key != 0 && i < state->site_count; i++) {
        if (state->sites[i].key == key) {
            return &state->sites[i];
        }
    }
    return NULL;
}

static int by_peer(const void *peer, const void *flow)
{
    return *(const int *)peer - shc_flow_peer(flow);
}

const shc_flow *shc_state_flow(const shc_state *state, int peer)
{
    return state->flow_count > 0
               ? bsearch(&peer, state->flows, state->flow_count, sizeof *state->flows, by_peer)
               : NULL;
}

uint64_t shc_state_unix_ns(const shc_state *state, uint64_t ticks)
{
    const shc_pulse *pulse = &state->head.pulse;
    double later_ns = (double)(int64_t)(ticks - pulse->ticks) * pulse->ns_per_tick;
    bool is_sane = later_ns > -1e18 && later_ns < 1e18;
    return ticks != 0 && is_sane ? pulse->unix_ns + (uint64_t)(int64_t)later_ns : 0;
}

void shc_state_free(shc_state *state)
{
    free(state->comms);
    free(state->calls);
    free(state->sites);
    free(state->stacks);
    free(state->frames);
    free(state->flows);
    *state = (shc_state){0};
}

shc_status shc_survey_add(shc_survey *survey, shc_state *state)
{
    shc_status status =
        shc_reserve(&survey->states, &survey->capacity, survey->count + 1, sizeof *state);
    if (status != SHC_OK) {
        shc_state_free(state);
        return status;
    }
    survey->states[survey->count++] = *state;
    *state = (shc_state){0};
    return SHC_OK;
}

static int by_rank_and_source(const void *left, const void *right)
{
    const shc_state_head *a = &((const shc_state *)left)->head;
    const shc_state_head *b = &((const shc_state *)right)->head;
    if (a->identity.rank != b->identity.rank) {
        return a->identity.rank - b->identity.rank;
    }
    if (a->source != b->source) {
        return (int)a->source - (int)b->source;
    }
    return (a->pulse.unix_ns < b->pulse.unix_ns) - (a->pulse.unix_ns > b->pulse.unix_ns);
}

void shc_survey_sort(shc_survey *survey)
{
    if (survey->count == 0) {
        return;
    }
    qsort(survey->states, survey->count, sizeof *survey->states, by_rank_and_source);
    shc_state *kept = survey->states;
    for (shc_state *state = kept + 1; state < survey->states + survey->count; state++) {
        if (shc_state_rank(state) != shc_state_rank(kept)) {
            *++kept = *state;
            continue;
        }
        /* That one host could not reach it is worth knowing, even if another could. */
        if (kept->head.source == SHC_SOURCE_ITSELF && state->head.source > SHC_SOURCE_MUTE) {
            memcpy(kept->head.tried_from, state->head.tried_from, sizeof kept->head.tried_from);
            memcpy(kept->head.tried_from_address, state->head.tried_from_address,
                   sizeof kept->head.tried_from_address);
            memcpy(kept->head.tried_at, state->head.tried_at, sizeof kept->head.tried_at);
        }
        shc_state_free(state);
    }
    survey->count = (size_t)(kept + 1 - survey->states);
}

shc_state *shc_survey_find(const shc_survey *survey, int rank)
{
    size_t low = 0;
    for (size_t high = survey->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (shc_state_rank(&survey->states[middle]) < rank) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    bool found = low < survey->count && shc_state_rank(&survey->states[low]) == rank;
    return found ? &survey->states[low] : NULL;
}

void shc_survey_free(shc_survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        shc_state_free(&survey->states[i]);
    }
    free(survey->states);
    *survey = (shc_survey){0};
}
