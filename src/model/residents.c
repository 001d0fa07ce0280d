/* Applies the policies of order.h. Over a step that keeps to the order, each use costs constant
 * time. */
#include "model/residents.h"

#include <stdlib.h>

#include "base/error.h"

shc_status shc_residents_start(shc_residents *residents)
{
    int groups = residents->declaration->group_count;
    residents->groups = calloc((size_t)groups + 1, sizeof *residents->groups);
    if (residents->groups == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the state of %d groups", groups);
    }
    shc_residents_rewind(residents);
    return SHC_OK;
}

void shc_residents_free(shc_residents *residents)
{
    free(residents->groups);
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
        resident->is_requested = false;
    }
}

/* A use that has been gathered for keeps its group, or that would have to be gathered again. */
static void drop_unless_needed(shc_residents *residents, int group)
{
    const shc_resident *resident = &residents->groups[group];
    size_t due = resident->due;
    if (resident->holds == 0 && !resident->is_requested && due >= residents->ahead &&
        !shc_policy_keeps(&residents->declaration->config, &residents->order, residents->position,
                          due)) {
        drop(residents, group);
    }
}

static void move_to(shc_residents *residents, size_t position)
{
    const shc_use *uses = residents->order.uses;
    for (; residents->position < position; residents->position++) {
        const shc_use *passed = &uses[residents->position];
        residents->groups[passed->group].due = passed->next;
        residents->groups[passed->group].past = residents->position;
    }
    while (residents->position > position) {
        const shc_use *again = &uses[--residents->position];
        residents->groups[again->group].due = residents->position;
        residents->groups[again->group].past = again->previous;
        residents->ahead = position;
    }
    residents->ahead = shc_max(residents->ahead, position);
}

static bool follows_stray(const shc_residents *residents, size_t use)
{
    return use != SHC_NEVER && use > 0 && residents->order.uses[use - 1].group == residents->stray;
}

/* One use out of turn may be an extra one, and must not make the rank lose its place. So it moves
 * only if the use has been gathered for, or if the last was out of turn too. It goes back if those
 * two came in a row before, as in a repeated forward pass. */
static size_t find_use(const shc_residents *residents, const shc_resident *resident)
{
    if (resident->due == residents->position || follows_stray(residents, resident->due)) {
        return resident->due;
    }
    if (follows_stray(residents, resident->past)) {
        return resident->past;
    }
    return resident->due < residents->ahead || residents->stray >= 0 ? resident->due : SHC_NEVER;
}

static void follow(shc_residents *residents, int group)
{
    size_t use = find_use(residents, &residents->groups[group]);
    size_t skipped = residents->position;
    residents->stray = use == SHC_NEVER ? group : -1;
    if (use == SHC_NEVER) {
        return;
    }
    move_to(residents, use + 1);
    for (; skipped < use; skipped++) {
        drop_unless_needed(residents, residents->order.uses[skipped].group);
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
    resident->is_requested = false;
    resident->holds++;
    shc_order_add(&residents->recording, group, elements_of(residents, group));
    follow(residents, group);
    return SHC_OK;
}

void shc_residents_hold_again(shc_residents *residents, int group)
{
    residents->groups[group].holds += !persists(residents, group);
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
    if (persists(residents, group)) {
        return SHC_OK;
    }
    SHC_TRY(resident->standing == SHC_ABSENT ? gather(residents, group, SHC_EXPECTED) : SHC_OK);
    resident->is_requested = true;
    return SHC_OK;
}

void shc_residents_drop_all(shc_residents *residents)
{
    for (int group = 0; group < residents->declaration->group_count; group++) {
        drop(residents, group);
    }
}

/* Chains the uses of each group both ways, and goes to the start. */
static void link_uses(shc_residents *residents)
{
    for (int group = 0; group < residents->declaration->group_count; group++) {
        residents->groups[group].due = residents->groups[group].past = SHC_NEVER;
    }
    shc_use *uses = residents->order.uses;
    for (size_t position = residents->order.count; position-- > 0;) {
        size_t *due = &residents->groups[uses[position].group].due;
        uses[position].next = *due;
        uses[position].previous = SHC_NEVER;
        if (*due != SHC_NEVER) {
            uses[*due].previous = position;
        }
        *due = position;
    }
    residents->position = residents->ahead = 0;
    residents->stray = -1;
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
    link_uses(residents);
    for (int group = 0; group < residents->declaration->group_count; group++) {
        drop_unless_needed(residents, group);
    }
}
