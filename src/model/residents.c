/* Applies the policies of order.h. Over a step, each use costs constant time. */
#include "model/residents.h"

#include <stdlib.h>

#include "base/error.h"

shc_status shc_residents_start(shc_residents *residents)
{
    int groups = residents->declaration->group_count;
    residents->groups = calloc((size_t)groups + 1, sizeof *residents->groups);
    residents->due = calloc((size_t)groups + 1, sizeof *residents->due);
    if (residents->groups == NULL || residents->due == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the state of %d groups", groups);
    }
    shc_residents_rewind(residents);
    return SHC_OK;
}

void shc_residents_free(shc_residents *residents)
{
    free(residents->groups);
    free(residents->due);
    free(residents->recording.uses);
    free(residents->order.uses);
}

static size_t elements_of(const shc_residents *residents, int group)
{
    return residents->layout->groups[group].gathered_elements;
}

static bool persists(const shc_residents *residents, int group)
{
    return residents->layout->groups[group].gathered_bytes == 0;
}

static shc_status gather(shc_residents *residents, int group, shc_standing standing)
{
    SHC_TRY(residents->ops->gather(residents->context, group));
    shc_model_counters *counters = residents->counters;
    residents->groups[group].standing = standing;
    counters->gathers++;
    counters->live_elements += elements_of(residents, group);
    counters->peak_live_elements = shc_max(counters->peak_live_elements, counters->live_elements);
    return SHC_OK;
}

static void drop(shc_residents *residents, int group)
{
    shc_resident *resident = &residents->groups[group];
    if (resident->standing != SHC_ABSENT) {
        residents->ops->drop(residents->context, group);
        residents->counters->wasted_gathers += resident->standing != SHC_USED;
        residents->counters->live_elements -= elements_of(residents, group);
        resident->standing = SHC_ABSENT;
    }
}

/* A use that has been gathered for keeps its group, or that would have to be gathered again. */
static void drop_unless_needed(shc_residents *residents, int group)
{
    const shc_resident *resident = &residents->groups[group];
    size_t due = residents->due[group];
    if (resident->holds == 0 && resident->standing != SHC_REQUESTED && due >= residents->ahead &&
        !shc_policy_keeps(&residents->declaration->config, &residents->order, residents->position,
                          due)) {
        drop(residents, group);
    }
}

/* One use out of turn may be an extra one, and must not make the rank lose its place. So the uses
 * before it are skipped only if it has been gathered for, or if the last was out of turn too. */
static void follow(shc_residents *residents, int group)
{
    size_t due = residents->due[group];
    size_t skipped = residents->position;
    bool is_found = due != SHC_NEVER && (due == residents->position || due < residents->ahead ||
                                         residents->has_strayed);
    residents->has_strayed = !is_found;
    if (!is_found) {
        return;
    }
    const shc_use *uses = residents->order.uses;
    for (; residents->position <= due; residents->position++) {
        residents->due[uses[residents->position].group] = uses[residents->position].next;
    }
    residents->ahead = shc_max(residents->ahead, residents->position);
    for (; skipped < due; skipped++) {
        drop_unless_needed(residents, uses[skipped].group);
    }
}

shc_status shc_residents_hold(shc_residents *residents, int group)
{
    if (persists(residents, group)) {
        return SHC_OK;
    }
    shc_resident *resident = &residents->groups[group];
    shc_model_counters *counters = residents->counters;
    if (resident->standing == SHC_ABSENT) {
        SHC_TRY(gather(residents, group, SHC_USED));
        counters->misses++;
    } else if (resident->standing != SHC_USED) {
        counters->prefetch_hits++;
    } else if (resident->holds == 0) {
        counters->reuse_hits++;
    }
    resident->standing = SHC_USED;
    resident->holds++;
    shc_order_add(&residents->recording, group, elements_of(residents, group));
    follow(residents, group);
    return SHC_OK;
}

void shc_residents_let_go(shc_residents *residents, int group)
{
    if (!persists(residents, group)) {
        residents->groups[group].holds--;
        drop_unless_needed(residents, group);
    }
}

void shc_residents_look_ahead(shc_residents *residents)
{
    const shc_model_config *config = &residents->declaration->config;
    for (; shc_policy_reaches(config, &residents->order, residents->position, residents->ahead);
         residents->ahead++) {
        int group = residents->order.uses[residents->ahead].group;
        if (residents->groups[group].standing == SHC_ABSENT &&
            (!shc_policy_has_room(config, residents->counters->live_elements,
                                  elements_of(residents, group)) ||
             gather(residents, group, SHC_EXPECTED) != SHC_OK)) {
            return;
        }
    }
}

shc_status shc_residents_request(shc_residents *residents, int group)
{
    shc_resident *resident = &residents->groups[group];
    if (persists(residents, group) || resident->standing == SHC_USED) {
        return SHC_OK;
    }
    SHC_TRY(resident->standing == SHC_ABSENT ? gather(residents, group, SHC_REQUESTED) : SHC_OK);
    resident->standing = SHC_REQUESTED;
    return SHC_OK;
}

void shc_residents_drop_all(shc_residents *residents)
{
    for (int group = 0; group < residents->declaration->group_count; group++) {
        drop(residents, group);
    }
}

void shc_residents_rewind(shc_residents *residents)
{
    if (residents->recording.count > 0) {
        shc_order spare = {.uses = residents->order.uses, .capacity = residents->order.capacity};
        residents->order = residents->recording;
        /* So that the same step again allocates nothing. Without it, adding tries again. */
        (void)shc_reserve(&spare.uses, &spare.capacity, residents->order.count, sizeof(shc_use));
        residents->recording = spare;
    }
    int groups = residents->declaration->group_count;
    shc_order_link(&residents->order, residents->due, groups);
    residents->position = residents->ahead = 0;
    residents->has_strayed = false;
    for (int group = 0; group < groups; group++) {
        drop_unless_needed(residents, group);
    }
}
