/* Cuts a state down, or fills it out, to the detail that an order asks for. */
#include "diag/watchdog/excerpt.h"

#include "base/clock.h"
#include "diag/recorder/reader.h"
#include "diag/stack/stacks.h"
#include "diag/watchdog/dial.h"

static bool refers_to(const shc_state *state, uint64_t key)
{
    for (size_t i = 0; i < state->comm_count; i++) {
        if (state->comms[i].stall.site == key || state->comms[i].stall.call.site == key) {
            return true;
        }
    }
    for (size_t i = 0; i < state->call_count; i++) {
        if (state->calls[i].site == key) {
            return true;
        }
    }
    return false;
}

static void put(shc_bytes *to, shc_station *station, const shc_order *order, shc_state *state)
{
    bool has_threads =
        state->head.source == SHC_SOURCE_ITSELF || state->head.process == SHC_PROCESS_STOPPED;
    if (order->detail == SHC_DETAIL_STACKS && has_threads) {
        shc_stacks_take(state, &station->symbols, shc_now_ns() + order->budget_ns / 4 * 3);
    } else if (order->detail == SHC_DETAIL_CALLS) {
        state->site_count = state->stack_count = state->frame_count = 0;
    }
    size_t kept = 0;
    for (size_t i = 0; i < state->site_count; i++) {
        if (refers_to(state, state->sites[i].key)) {
            state->sites[kept++] = state->sites[i];
        }
    }
    state->site_count = kept;
    for (size_t i = 0; order->detail >= SHC_DETAIL_SYMBOLS && i < kept; i++) {
        shc_symbols_resolve(&station->symbols, &state->sites[i]);
    }
    shc_wire_put_state(to, state);
}

void shc_excerpt_put_own(shc_bytes *to, shc_station *station, const shc_order *order)
{
    shc_state state;
    if (station->answer(station, order->depth, &state, to) == SHC_OK) {
        put(to, station, order, &state);
        shc_state_free(&state);
    }
}

bool shc_excerpt_put_mate(shc_bytes *to, shc_station *station, const shc_order *order,
                          const shc_contact *mate, bool last_chance)
{
    shc_state state;
    shc_path path = shc_folder_record(&station->root, mate->job, mate->rank, mate->token);
    if (shc_record_load(path.text, order->depth, &state, NULL) != SHC_OK) {
        return false;
    }
    bool is_final = last_chance || state.head.process == SHC_PROCESS_STOPPED ||
                    state.head.process == SHC_PROCESS_GONE;
    if (is_final) {
        put(to, station, order, &state);
    }
    shc_state_free(&state);
    return is_final;
}

void shc_excerpt_put_silence(shc_bytes *to, const shc_station *station, const shc_contact *contact,
                             shc_source source)
{
    shc_state state = {
        .head = {.source = source, .leader = -1, .identity = shc_contact_identity(contact)}};
    shc_contact_address(&station->self, state.head.tried_from_address,
                        sizeof state.head.tried_from_address);
    shc_copy_text(state.head.tried_from, sizeof state.head.tried_from, station->self.host_name);
    shc_dial_describe(&station->self, contact, state.head.tried_at, sizeof state.head.tried_at);
    shc_wire_put_state(to, &state);
}
