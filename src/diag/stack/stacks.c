/* Makes a rank's stacks from the traces of its threads: merged, resolved, ordered and bounded. */
#include "diag/stack/stacks.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "diag/stack/trace.h"

#define TOO_DEEP "the stack is cut: it has more frames than a report keeps"

typedef struct draft {
    shc_stack stack;
    shc_site frames[SHC_MOST_STACK_FRAMES];
} draft;

/* Different stacks, in the order of their first threads. */
typedef struct drafts {
    draft *items;
    size_t count;
    size_t capacity;
    uint32_t left_out; /* threads for which there was no room */
} drafts;

/* The first problem stays. */
static void note_problem(shc_stack *stack, const char *problem)
{
    if (problem != NULL && stack->problem[0] == '\0') {
        shc_copy_text(stack->problem, sizeof stack->problem, problem);
    }
}

static void add_frame(draft *to, const shc_site *frame)
{
    if (to->stack.frame_count == SHC_MOST_STACK_FRAMES) {
        note_problem(&to->stack, TOO_DEEP);
        return;
    }
    shc_site *added = &to->frames[to->stack.frame_count++];
    *added = *frame;
    added->seal = 0;
    added->key = 0;
}

/* Two addresses on one line are the same place. */
static bool is_same_place(const shc_site *a, const shc_site *b)
{
    return a->kind == b->kind && a->line == b->line &&
           (a->kind != SHC_SITE_ADDRESS || a->offset == b->offset) &&
           strcmp(a->function, b->function) == 0 && strcmp(a->file, b->file) == 0;
}

static bool is_same_stack(const draft *a, const draft *b)
{
    bool is_same = a->stack.state == b->stack.state &&
                   a->stack.frame_count == b->stack.frame_count &&
                   strcmp(a->stack.blocked_in, b->stack.blocked_in) == 0 &&
                   strcmp(a->stack.problem, b->stack.problem) == 0;
    for (size_t i = 0; is_same && i < a->stack.frame_count; i++) {
        is_same = is_same_place(&a->frames[i], &b->frames[i]);
    }
    return is_same;
}

static void merge(drafts *list, const draft *added)
{
    for (size_t i = 0; i < list->count; i++) {
        if (is_same_stack(&list->items[i], added)) {
            list->items[i].stack.threads += added->stack.threads;
            return;
        }
    }
    if (shc_reserve(&list->items, &list->capacity, list->count + 1, sizeof *added) == SHC_OK) {
        list->items[list->count++] = *added;
    } else {
        list->left_out += added->stack.threads;
    }
}

static void add_program_frames(draft *to, const shc_state *state)
{
    for (size_t i = 0; i < state->stack_count; i++) {
        const shc_stack *given = &state->stacks[i];
        for (size_t at = 0; given->thread == to->stack.thread && at < given->frame_count; at++) {
            add_frame(to, &state->frames[given->first_frame + at]);
        }
    }
}

static void draft_thread(draft *made, const shc_state *state, shc_space *space,
                         const shc_trace *trace)
{
    made->stack = trace->stack;
    add_program_frames(made, state);
    for (size_t i = 0; i < trace->backtrace.count; i++) {
        shc_site site = shc_space_site(space, trace->backtrace.addresses[i]);
        add_frame(made, &site);
    }
    note_problem(&made->stack, trace->backtrace.problem);
}

static void resolve(draft *resolved, const draft *raw, shc_symbols **symbols, uint64_t deadline_ns)
{
    enum {
        MOST_INLINED = 16
    };
    resolved->stack = raw->stack;
    resolved->stack.frame_count = 0;
    for (size_t i = 0; i < raw->stack.frame_count; i++) {
        shc_site frames[MOST_INLINED];
        size_t count = 1;
        if (shc_now_ns() < deadline_ns) {
            count = shc_symbols_expand(symbols, &raw->frames[i], frames, SHC_COUNT_OF(frames));
        } else {
            frames[0] = raw->frames[i];
            shc_make_printable(frames[0].file);
            note_problem(&resolved->stack, "there was no time to look up all its addresses");
        }
        for (size_t at = 0; at < count; at++) {
            add_frame(resolved, &frames[at]);
        }
    }
}

/* Computing threads, then those that the program has given frames, then the rest. */
static int precedence(const draft *item)
{
    if (item->stack.state == SHC_THREAD_COMPUTING) {
        return 0;
    }
    return item->stack.frame_count > 0 && item->frames[0].kind == SHC_SITE_PROGRAM ? 1 : 2;
}

/* Threads are merged by address first, so that a pool of them is looked up once. */
static drafts draft_all(const shc_state *state, shc_traces *traces, shc_symbols **symbols,
                        uint64_t deadline_ns)
{
    draft made;
    drafts raw = {0};
    for (size_t i = 0; i < traces->count; i++) {
        draft_thread(&made, state, &traces->space, &traces->threads[i]);
        merge(&raw, &made);
    }
    drafts resolved = {.left_out = raw.left_out};
    for (int turn = 0; turn <= 2; turn++) {
        for (size_t i = 0; i < raw.count; i++) {
            if (precedence(&raw.items[i]) == turn) {
                resolve(&made, &raw.items[i], symbols, deadline_ns);
                merge(&resolved, &made);
            }
        }
    }
    free(raw.items);
    return resolved;
}

/* Replaces the state's stacks. If some must be left out, the last stands for them all. */
static bool publish(shc_state *state, drafts *list)
{
    while (list->count + (list->left_out > 0) > SHC_MOST_STACKS) {
        list->left_out += list->items[--list->count].stack.threads;
    }
    size_t frame_count = 0;
    for (size_t i = 0; i < list->count; i++) {
        list->items[i].stack.first_frame = (uint32_t)frame_count;
        frame_count += list->items[i].stack.frame_count;
    }
    shc_stack *stacks = calloc(list->count + 1, sizeof *stacks);
    shc_site *frames = calloc(frame_count + 1, sizeof *frames);
    if (stacks == NULL || frames == NULL) {
        free(stacks);
        free(frames);
        return false;
    }
    for (size_t i = 0; i < list->count; i++) {
        stacks[i] = list->items[i].stack;
        memcpy(frames + stacks[i].first_frame, list->items[i].frames,
               stacks[i].frame_count * sizeof *frames);
    }
    stacks[list->count] = (shc_stack){.state = SHC_THREAD_UNKNOWN,
                                      .threads = list->left_out,
                                      .problem = "there is no room for more different stacks"};
    free(state->stacks);
    free(state->frames);
    state->stacks = stacks;
    state->stack_count = list->count + (list->left_out > 0);
    state->frames = frames;
    state->frame_count = frame_count;
    return true;
}

/* The program's own frames stay. Without any, an empty stack carries the problem. */
static void give_up(shc_state *state, const char *problem)
{
    size_t capacity = state->stack_count;
    if (capacity == 0 && shc_reserve(&state->stacks, &capacity, 1, sizeof(shc_stack)) == SHC_OK) {
        state->stacks[state->stack_count++] = (shc_stack){
            .state = SHC_THREAD_UNKNOWN, .threads = 1, .thread = state->head.identity.pid};
    }
    for (size_t i = 0; i < state->stack_count; i++) {
        note_problem(&state->stacks[i], problem);
    }
}

void shc_stacks_take(shc_state *state, shc_symbols **symbols, uint64_t deadline_ns)
{
    shc_traces traces;
    uint64_t halfway_ns = shc_now_ns() / 2 + deadline_ns / 2;
    const char *problem = shc_traces_take(&traces, state->head.identity.pid, symbols, halfway_ns);
    if (problem != NULL) {
        give_up(state, problem);
        return;
    }
    drafts list = draft_all(state, &traces, symbols, deadline_ns);
    if (!publish(state, &list)) {
        give_up(state, "there is no memory for its stacks");
    }
    free(list.items);
    shc_traces_free(&traces);
}
