/* Writes a guest's communicators and calls into the record. */
#include "guest/circle.h"

#include <stdlib.h>

#include "guest/parts.h"

static int ascending(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static void list_members(shc_comm_facts *facts, const int *members)
{
    size_t size = (size_t)facts->size;
    int *sorted = members != NULL ? malloc(size * sizeof *sorted) : NULL;
    if (sorted != NULL) { /* otherwise a member with no record cannot be named */
        shc_sort(memcpy(sorted, members, size * sizeof *sorted), size, sizeof *sorted, ascending);
        shc_facts_set_members(facts, sorted, facts->size);
    }
    free(sorted);
}

void shc_circle_open(shc_circle *circle, const shc_circle_config *config)
{
    shc_comm_facts facts = {
        .id = config->id, .size = config->size, .flags = (uint16_t)config->flags};
    if (config->settings != NULL) {
        facts.warn_after_ns = config->settings->warn_after_ns;
        facts.timeout_ns = config->settings->timeout_ns;
        facts.flags |= config->settings->threaded ? SHC_COMM_THREADED : 0;
    }
    shc_copy_text(facts.name, sizeof facts.name, config->name);
    list_members(&facts, config->members);
    shc_comm_entry *entry = shc_recorder_add_comm(shc_guest_recorder, &facts);
    *circle = (shc_circle){.id = config->id,
                           .unrecorded.facts = facts,
                           .timer = {.watchdog = shc_guest_watchdog,
                                     .entry = entry != NULL ? entry : &circle->unrecorded}};
}

void shc_circle_close(shc_circle *circle)
{
    pthread_mutex_lock(&shc_guest_lock);
    if (shc_circle_is_recorded(circle)) {
        circle->unrecorded.facts = circle->timer.entry->facts;
        shc_recorder_remove_comm(shc_guest_recorder, circle->timer.entry);
        circle->timer.entry = &circle->unrecorded;
    }
    pthread_mutex_unlock(&shc_guest_lock);
}

static void replace_facts(shc_circle *circle, const shc_comm_facts *facts)
{
    pthread_mutex_lock(&shc_guest_lock);
    SHC_RECORDER_PUT(circle->timer.entry->facts, *facts);
    pthread_mutex_unlock(&shc_guest_lock);
}

void shc_circle_set_name(shc_circle *circle, const char *name)
{
    shc_comm_facts facts = *shc_circle_facts(circle);
    shc_copy_text(facts.name, sizeof facts.name, name);
    replace_facts(circle, &facts);
}

void shc_circle_add_flags(shc_circle *circle, unsigned flags)
{
    shc_comm_facts facts = *shc_circle_facts(circle);
    facts.flags |= flags;
    replace_facts(circle, &facts);
}

uint64_t shc_circle_post(shc_circle *circle, shc_signature *call, uint64_t site, bool starts)
{
    call->sequence = ++circle->posted;
    call->past = circle->digest;
    circle->digest = shc_signature_digest(call);
    return shc_recorder_post(shc_guest_recorder, circle->timer.entry, call, circle->digest, site,
                             starts);
}

uint64_t shc_circle_log(const shc_circle *circle, const shc_signature *call, uint64_t site,
                        bool starts)
{
    return shc_recorder_log(shc_guest_recorder, circle->id, call, shc_signature_digest(call), site,
                            starts);
}

void shc_circle_start(shc_circle *circle, uint64_t number, uint64_t sequence)
{
    shc_tally *tally = shc_circle_tally(circle);
    shc_recorder_start(shc_guest_recorder, number);
    tally->started = shc_max(tally->started, sequence);
}

/* A guest's calls may end in any order, so the tally has the latest that has. */
void shc_circle_end(shc_circle *circle, uint64_t number, uint64_t sequence)
{
    shc_call_entry *call = shc_recorder_call(shc_guest_recorder, number);
    if (call != NULL) {
        call->ended = shc_ticks();
    }
    if (sequence != 0 && sequence > shc_circle_tally(circle)->ended) {
        shc_circle_tally(circle)->ended = sequence;
    }
}
