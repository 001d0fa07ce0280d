/* Splits a communicator. The children open side by side, and the parent is their bootstrap: each
 * round is one all-gather of the whole parent, from which every child picks its own ranks' cards.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/comm.h"
#include "engine/exchange.h"
#include "engine/open.h"
#include "engine/progress.h"

typedef struct member {
    int32_t color;
    int32_t key;
    int32_t rank; /* in the parent */
} member;

typedef struct splitter {
    shc_comm *parent;
    const char *function;
    member *members; /* those of this rank's color first, in their new order */
    int member_count;
    char *cards; /* by rank in the parent */
    int rounds;
} splitter;

static int by_key(const void *left, const void *right)
{
    const member *a = left;
    const member *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

/* With no `send`, this rank's card is zeros. */
static shc_status run_round(splitter *s, const void *send)
{
    size_t bytes = shc_open_card_bytes();
    char *own = s->cards + (size_t)s->parent->rank * bytes;
    if (send != NULL) {
        memcpy(own, send, bytes);
    } else {
        memset(own, 0, bytes);
    }
    s->rounds++;
    return shc_exchange_gather(s->parent, s->function, own, s->cards, bytes);
}

/* The deadline is the parent's. */
static shc_status gather_members(void *context, const void *send, void *recv, size_t bytes,
                                 uint64_t timeout_ns)
{
    (void)timeout_ns;
    splitter *s = context;
    SHC_TRY(run_round(s, send));
    for (int i = 0; i < s->member_count; i++) {
        memcpy((char *)recv + (size_t)i * bytes, s->cards + (size_t)s->members[i].rank * bytes,
               bytes);
    }
    return SHC_OK;
}

static shc_status open_child(splitter *s, int color, const shc_config *config, shc_comm **child)
{
    shc_comm *parent = s->parent;
    for (int rank = 0; rank < parent->ranks; rank++) {
        if (s->members[rank].color == color) {
            s->members[s->member_count++] = s->members[rank];
        }
    }
    qsort(s->members, (size_t)s->member_count, sizeof *s->members, by_key);
    shc_bootstrap peers = {.size = sizeof peers,
                           .ranks = s->member_count,
                           .job_id = parent->engine->job_id,
                           .job_rank = parent->engine->job_rank,
                           .all_gather = gather_members,
                           .context = s};
    while (s->members[peers.rank].rank != parent->rank) {
        peers.rank++;
    }
    char name[2 * SHC_COMM_NAME_BYTES];
    snprintf(name, sizeof name, "%s/%d", parent->name, color);
    return shc_comm_open_child(parent, &peers, config, name, child);
}

/* Other ranks may have seen the split succeed. They must not wait for this one in the child. */
static void discard(const splitter *s, shc_comm *child)
{
    char error[SHC_ERROR_BYTES];
    shc_copy_text(error, sizeof error, shc_last_error());
    shc_engine_enter(child->engine);
    shc_fault_heed(child);
    if (s->parent->fault.status != SHC_OK) {
        shc_fault_raise(child, shc_fault_status(s->parent));
        shc_progress_flush_failure(child);
    }
    shc_engine_leave(child->engine);
    shc_comm_free(child);
    shc_set_error("%s", error);
}

/* A lack of memory or of descriptors fails the split on all ranks, whatever their color, so that
 * all may try again. And no rank uses its child before all have theirs, and can be told of its
 * failure. */
static shc_status conclude(const splitter *s, shc_status status, shc_comm **child)
{
    char error[SHC_ERROR_BYTES];
    shc_copy_text(error, sizeof error, shc_last_error());
    bool is_lack = status == SHC_ERR_MEMORY || status == SHC_ERR_SYSTEM;
    shc_status agreed = shc_exchange_agree(s->parent, s->function, is_lack ? status : SHC_OK);
    if (agreed != SHC_OK && *child != NULL) {
        discard(s, *child);
        *child = NULL;
    }
    if (agreed != SHC_OK && agreed != status) {
        return agreed;
    }
    return status == SHC_OK ? SHC_OK : shc_fail(status, "%s", error);
}

static shc_status drop_out(shc_comm *parent)
{
    SHC_TRY(shc_comm_check_caller(parent));
    shc_engine_enter(parent->engine);
    shc_status status = shc_fault_drop_out(
        parent, shc_fail(SHC_ERR_MEMORY, "out of memory for a split of %d ranks", parent->ranks));
    shc_engine_leave(parent->engine);
    return status;
}

static shc_status split(splitter *s, int color, int key, const shc_config *config, shc_comm **child)
{
    shc_comm *parent = s->parent;
    if (s->members == NULL || s->cards == NULL) {
        return drop_out(parent);
    }
    member own = {.color = color, .key = key, .rank = parent->rank};
    SHC_TRY(shc_exchange_gather(parent, s->function, &own, s->members, sizeof own));
    shc_status status = color == SHC_NO_COLOR ? SHC_OK : open_child(s, color, config, child);
    /* A rank that has no child, or whose child failed early, still takes part for the others. */
    while (s->rounds < SHC_OPEN_ROUNDS) {
        SHC_TRY(run_round(s, NULL));
    }
    return conclude(s, status, child);
}

shc_status shc_comm_split_within(shc_comm *comm, const char *function, int color, int key,
                                 const shc_config *config, shc_comm **child)
{
    splitter s = {.parent = comm,
                  .function = function,
                  .members = calloc((size_t)comm->ranks, sizeof(member)),
                  .cards = calloc((size_t)comm->ranks, shc_open_card_bytes())};
    shc_status status = split(&s, color, key, config, child);
    free(s.members);
    free(s.cards);
    return status;
}

shc_status shc_comm_split(shc_comm *comm, int color, int key, const shc_config *config,
                          shc_comm **child)
{
    SHC_NOTE_CALLER();
    SHC_REQUIRE(child);
    *child = NULL;
    SHC_REQUIRE(comm);
    if (color < 0 && color != SHC_NO_COLOR) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: color is %d: it must be at least 0, or SHC_NO_COLOR",
                        __func__, color);
    }
    return shc_comm_split_within(comm, __func__, color, key, config, child);
}
