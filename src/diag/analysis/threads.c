/* Merges equal stacks across ranks. Addresses differ between processes, so places are compared. */
#include "diag/analysis/threads.h"

#include <stdlib.h>

#include "base/error.h"

const char *shc_thread_state_name(shc_thread_state state)
{
    static const char *const names[SHC_THREAD_END] = {[SHC_THREAD_COMPUTING] = "computing",
                                                      [SHC_THREAD_BLOCKED] = "blocked",
                                                      [SHC_THREAD_STOPPED] = "stopped",
                                                      [SHC_THREAD_UNKNOWN] = "unknown"};
    return names[state < SHC_THREAD_END ? state : SHC_THREAD_UNKNOWN];
}

typedef struct sighting {
    uint64_t hash;
    const shc_state *state;
    const shc_stack *stack;
} sighting;

typedef struct sightings {
    sighting *items;
    size_t count;
    size_t capacity;
} sightings;

static const shc_site *frames_of(const shc_state *state, const shc_stack *stack)
{
    return stack->frame_count > 0 ? state->frames + stack->first_frame : NULL;
}

static uint64_t hash_stack(const shc_stack *stack, const shc_site *frames)
{
    uint64_t hash = shc_hash_text(shc_hash_text(stack->state, stack->blocked_in), stack->problem);
    for (size_t i = 0; i < stack->frame_count; i++) {
        const shc_site *frame = &frames[i];
        hash = shc_hash_text(hash, frame->file);
        if (frame->kind == SHC_SITE_ADDRESS) {
            hash = shc_hash_word(hash, frame->offset);
        } else {
            hash = shc_hash_word(shc_hash_text(hash, frame->function), (uint64_t)frame->line);
        }
    }
    return hash;
}

static shc_status collect(const shc_survey *survey, const shc_ranks *ranks, sightings *all)
{
    for (size_t r = 0; r < ranks->count; r++) {
        const shc_state *state = shc_survey_find(survey, ranks->items[r]);
        for (size_t i = 0; state != NULL && i < state->stack_count; i++) {
            const shc_stack *stack = &state->stacks[i];
            if ((size_t)stack->first_frame + stack->frame_count <= state->frame_count) {
                SHC_TRY(shc_reserve(&all->items, &all->capacity, all->count + 1, sizeof(sighting)));
                all->items[all->count++] =
                    (sighting){hash_stack(stack, frames_of(state, stack)), state, stack};
            }
        }
    }
    return SHC_OK;
}

static int by_hash_and_rank(const void *left, const void *right)
{
    const sighting *a = left;
    const sighting *b = right;
    SHC_ORDER_BY(a->hash, b->hash);
    SHC_ORDER_BY(a->state, b->state);
    SHC_ORDER_BY(a->stack, b->stack);
    return 0;
}

static shc_status merge(const sightings *all, shc_shared_stacks *into)
{
    for (size_t i = 0; i < all->count; i++) {
        const sighting *seen = &all->items[i];
        bool is_new = i == 0 || seen->hash != seen[-1].hash;
        if (is_new) {
            SHC_TRY(
                shc_reserve(&into->items, &into->capacity, into->count + 1, sizeof *into->items));
            into->items[into->count++] = (shc_shared_stack){
                .stack = seen->stack, .frames = frames_of(seen->state, seen->stack)};
        }
        shc_shared_stack *shared = &into->items[into->count - 1];
        shared->threads += seen->stack->threads;
        shared->has_main_thread |= seen->stack->thread == seen->state->head.identity.pid;
        if (is_new || seen->state != seen[-1].state) {
            SHC_TRY(shc_ranks_add(&shared->ranks, shc_state_rank(seen->state)));
        }
    }
    return SHC_OK;
}

static int by_interest(const void *left, const void *right)
{
    const shc_shared_stack *a = left;
    const shc_shared_stack *b = right;
    SHC_ORDER_BY(a->stack->state, b->stack->state);
    SHC_ORDER_BY(b->has_main_thread, a->has_main_thread); /* every rank has MPI's idle ones */
    SHC_ORDER_BY(b->ranks.count, a->ranks.count);
    SHC_ORDER_BY(a->ranks.items[0], b->ranks.items[0]);
    SHC_ORDER_BY(a->stack, b->stack);
    return 0;
}

shc_status shc_merge_stacks(const shc_survey *survey, const shc_finding *finding,
                            shc_shared_stacks *stacks)
{
    *stacks = (shc_shared_stacks){0};
    sightings all = {0};
    shc_status status = collect(survey, &finding->culprits, &all);
    if (status == SHC_OK) {
        shc_sort(all.items, all.count, sizeof *all.items, by_hash_and_rank);
        status = merge(&all, stacks);
    }
    if (status == SHC_OK) {
        shc_sort(stacks->items, stacks->count, sizeof *stacks->items, by_interest);
    }
    free(all.items);
    return status;
}

void shc_shared_stacks_free(shc_shared_stacks *stacks)
{
    for (size_t i = 0; i < stacks->count; i++) {
        shc_ranks_free(&stacks->items[i].ranks);
    }
    free(stacks->items);
}
