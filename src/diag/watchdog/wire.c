/* Packs and parses messages. Structs are mostly zeros, so each goes as groups of up to eight words:
 * a byte that says which are not zero, and then those. An array starts with its count. */
#include "diag/watchdog/wire.h"

#include <stdlib.h>

#include "base/error.h"
#include "diag/check.h"

enum {
    WORD = sizeof(uint64_t),
    GROUP = 8 * WORD
};

_Static_assert(sizeof(shc_stack) % WORD == 0, "structs are made of whole words");

/* What one message may unpack to. */
#define MOST_UNPACKED_BYTES ((size_t)1 << 30)

void shc_bytes_add(shc_bytes *bytes, const void *data, size_t size)
{
    bytes->has_failed =
        bytes->has_failed || size > SHC_MOST_MESSAGE_BYTES - bytes->size ||
        shc_reserve(&bytes->data, &bytes->capacity, bytes->size + size, 1) != SHC_OK;
    if (!bytes->has_failed && size > 0) {
        memcpy(bytes->data + bytes->size, data, size);
        bytes->size += size;
    }
}

static void put_struct(shc_bytes *to, const void *value, size_t bytes)
{
    for (size_t start = 0; start < bytes; start += GROUP) {
        unsigned char group[1 + GROUP] = {0};
        size_t used = 1;
        for (size_t at = start; at < shc_min(start + GROUP, bytes); at += WORD) {
            uint64_t word;
            memcpy(&word, (const char *)value + at, WORD);
            if (word != 0) {
                group[0] |= 1U << (at - start) / WORD;
                memcpy(group + used, &word, WORD);
                used += WORD;
            }
        }
        shc_bytes_add(to, group, used);
    }
}

static void put_array(shc_bytes *to, const void *array, size_t count, size_t element_bytes)
{
    put_struct(to, &(uint64_t){count}, WORD);
    for (size_t i = 0; i < count; i++) {
        put_struct(to, (const char *)array + i * element_bytes, element_bytes);
    }
}

void shc_wire_put_contacts(shc_bytes *to, const shc_contact *contacts, size_t count)
{
    put_array(to, contacts, count, sizeof *contacts);
}

void shc_wire_put_visit(shc_bytes *to, const shc_order *order, const shc_contact *contacts,
                        size_t count)
{
    put_struct(to, order, sizeof *order);
    shc_wire_put_contacts(to, contacts, count);
}

void shc_wire_put_state(shc_bytes *to, const shc_state *state)
{
    put_struct(to, &state->head, sizeof state->head);
    put_array(to, state->comms, state->comm_count, sizeof *state->comms);
    put_array(to, state->calls, state->call_count, sizeof *state->calls);
    put_array(to, state->sites, state->site_count, sizeof *state->sites);
    put_array(to, state->stacks, state->stack_count, sizeof *state->stacks);
    put_array(to, state->frames, state->frame_count, sizeof *state->frames);
    put_array(to, state->flows, state->flow_count, sizeof *state->flows);
}

/* ---- Parsing ---- */

typedef struct parser {
    const shc_bytes *from;
    size_t at;
    size_t unpacked;
} parser;

static shc_status garbled(const char *how)
{
    return shc_fail(SHC_ERR_PEER, "a watchdog's message %s", how);
}

static shc_status get_bytes(parser *p, void *to, size_t bytes)
{
    if (bytes > p->from->size - p->at) {
        return garbled("is cut short");
    }
    memcpy(to, p->from->data + p->at, bytes);
    p->at += bytes;
    return SHC_OK;
}

static shc_status get_struct(parser *p, void *value, size_t bytes)
{
    p->unpacked += bytes;
    if (p->unpacked > MOST_UNPACKED_BYTES) {
        return garbled("is too large");
    }
    memset(value, 0, bytes);
    unsigned char present = 0;
    for (size_t at = 0; at < bytes; at += WORD, present >>= 1) {
        SHC_TRY(at % GROUP == 0 ? get_bytes(p, &present, 1) : SHC_OK);
        SHC_TRY(present & 1 ? get_bytes(p, (char *)value + at, WORD) : SHC_OK);
    }
    return SHC_OK;
}

/* `array` points to a NULL pointer, which the caller frees whatever happens. */
static shc_status get_array(parser *p, void *array, size_t *count, size_t most,
                            size_t element_bytes)
{
    uint64_t claimed;
    SHC_TRY(get_struct(p, &claimed, WORD));
    if (claimed > most || claimed * shc_divide_up(element_bytes, GROUP) > p->from->size - p->at) {
        return garbled("has too long a list");
    }
    char *elements;
    SHC_TRY(shc_reserve(array, &(size_t){0}, claimed, element_bytes));
    memcpy(&elements, array, sizeof elements);
    for (*count = 0; *count < claimed; ++*count) {
        SHC_TRY(get_struct(p, elements + *count * element_bytes, element_bytes));
    }
    return SHC_OK;
}

#define GET_ARRAY(p, array, count, most) get_array(p, &(array), &(count), most, sizeof *(array))

static shc_status get_valid_contacts(parser *p, shc_contact **contacts, size_t *count)
{
    SHC_TRY(GET_ARRAY(p, *contacts, *count, SHC_MOST_RANKS));
    for (size_t i = 0; i < *count; i++) {
        shc_contact *contact = &(*contacts)[i];
        SHC_REPAIR(contact->host_name);
        if (!shc_is_rank(contact->rank) || contact->address_count > SHC_MOST_ADDRESSES) {
            return garbled("has a bad contact");
        }
    }
    return p->at == p->from->size ? SHC_OK : garbled("goes on past its end");
}

static shc_status get_contacts(parser *p, shc_contact **contacts, size_t *count)
{
    *contacts = NULL;
    shc_status status = get_valid_contacts(p, contacts, count);
    if (status != SHC_OK) {
        free(*contacts);
        *contacts = NULL;
        *count = 0;
    }
    return status;
}

shc_status shc_wire_get_contacts(const shc_bytes *from, shc_contact **contacts, size_t *count)
{
    return get_contacts(&(parser){.from = from}, contacts, count);
}

shc_status shc_wire_get_visit(const shc_bytes *from, shc_order *order, shc_contact **contacts,
                              size_t *count)
{
    parser p = {.from = from};
    shc_notice *notice = &order->notice;
    *contacts = NULL;
    *count = 0;
    SHC_TRY(get_struct(&p, order, sizeof *order));
    SHC_REPAIR(notice->summary);
    if (order->kind >= SHC_ORDER_END || order->detail >= SHC_DETAIL_END ||
        (order->leader != -1 && !shc_is_rank(order->leader)) || order->depth > SHC_RECORD_CALLS ||
        order->budget_ns > SHC_LONGEST_BUDGET_NS || notice->verdict >= SHC_VERDICT_END ||
        notice->hold_ns > SHC_LONGEST_BUDGET_NS || notice->status > SHC_LAST_STATUS ||
        !shc_few_ranks_are_valid(&notice->culprits)) {
        return garbled("has a bad order");
    }
    return get_contacts(&p, contacts, count);
}

static shc_status get_state(parser *p, shc_state *state)
{
    SHC_TRY(get_struct(p, &state->head, sizeof state->head));
    SHC_TRY(GET_ARRAY(p, state->comms, state->comm_count, SHC_RECORD_COMMS));
    SHC_TRY(GET_ARRAY(p, state->calls, state->call_count, SHC_RECORD_CALLS));
    SHC_TRY(GET_ARRAY(p, state->sites, state->site_count, SHC_RECORD_SITES));
    SHC_TRY(GET_ARRAY(p, state->stacks, state->stack_count, SHC_MOST_STACKS));
    SHC_TRY(GET_ARRAY(p, state->frames, state->frame_count,
                      (size_t)SHC_MOST_STACKS * SHC_MOST_STACK_FRAMES));
    SHC_TRY(GET_ARRAY(p, state->flows, state->flow_count, SHC_RECORD_FLOWS));
    return shc_state_check(state) == SHC_OK
               ? SHC_OK
               : shc_fail(SHC_ERR_PEER, "in a watchdog's message, %s", shc_last_error());
}

shc_status shc_wire_get_states(const shc_bytes *from, shc_survey *survey)
{
    parser p = {.from = from};
    shc_status status = SHC_OK;
    while (status == SHC_OK && p.at < from->size) {
        shc_state state = {0};
        status = get_state(&p, &state);
        status = status == SHC_OK ? shc_survey_add(survey, &state) : status;
        shc_state_free(&state);
    }
    return status;
}
