/* The wrappers that make communicators.
 *
 * NCCL's unique id has 128 bytes, of which it uses the first 40 and zeroes the rest. Programs pass
 * it to every rank as it is, and NCCL only hashes that rest. So it carries our meeting point. */
#include <stdio.h>
#include <stdlib.h>

#include "preload/nccl/parts.h"

enum {
    VENUE_AT = NCCL_UNIQUE_ID_BYTES - sizeof(shc_venue)
};

_Static_assert(VENUE_AT >= 40, "a venue must leave room for NCCL's own bytes");

/* ---- Ids ---- */

static shc_status add_venue(ncclUniqueId *id)
{
    static const char zeros[sizeof(shc_venue)];
    shc_venue venue;
    /* Every rank may then make the id itself, and all must get the same bytes. */
    if (getenv("NCCL_COMM_ID") != NULL) {
        return shc_fail(SHC_ERR_STATE, "NCCL_COMM_ID is set, so its ranks cannot be told where to "
                                       "meet");
    }
    if (memcmp(id->internal + VENUE_AT, zeros, sizeof zeros) != 0) {
        return shc_fail(SHC_ERR_STATE, "this version leaves no room in its unique id");
    }
    SHC_TRY(shc_meeting_open(&shc_nccl_settings, &venue));
    memcpy(id->internal + VENUE_AT, &venue, sizeof venue);
    return SHC_OK;
}

ncclResult_t shc_wrap_ncclGetUniqueId(const void *caller, shc_real_ncclGetUniqueId *real,
                                      ncclUniqueId *id)
{
    (void)caller;
    ncclResult_t code = real(id);
    if (code == ncclSuccess && add_venue(id) != SHC_OK) {
        shc_nccl_warn("NCCL");
    }
    return code;
}

static uint64_t hash_id(const ncclUniqueId *id)
{
    uint64_t words[NCCL_UNIQUE_ID_BYTES / sizeof(uint64_t)];
    uint64_t hash = 0;
    memcpy(words, id, sizeof words);
    for (size_t i = 0; i < SHC_COUNT_OF(words); i++) {
        hash = shc_hash_word(hash, words[i]);
    }
    return hash;
}

/* ---- Before and after any creation ---- */

/* The program may have been built with a shorter config. */
static const char *given_name(const ncclConfig_t *config)
{
    bool has_field = config != NULL && config->size > offsetof(ncclConfig_t, commName);
    return has_field ? config->commName : NULL;
}

/* The lock is held. A place that is used again no longer waits for an earlier handle. */
static shc_nccl_comm *begin(const shc_venue *venue, const shc_errand_config *errand,
                            const ncclComm_t *slot, const char *name)
{
    shc_nccl_adopt();
    for (shc_nccl_comm *other = shc_nccl_comms; other != NULL; other = other->next) {
        other->slot = other->slot != slot ? other->slot : NULL;
    }
    shc_nccl_comm *comm = shc_nccl_add();
    if (comm == NULL) {
        shc_nccl_warn("a new NCCL communicator");
        return NULL;
    }
    comm->id = shc_hash_word(errand->ticket.gathering, (uint64_t)errand->ticket.color);
    comm->venue = *venue;
    shc_copy_text(comm->name, sizeof comm->name, name);
    if (shc_courier_send(comm, errand) != SHC_OK) {
        shc_nccl_give_up(comm);
    }
    return comm;
}

static ncclResult_t end(shc_nccl_comm *comm, ncclComm_t *slot, ncclResult_t code)
{
    if (comm == NULL) {
        return code;
    }
    shc_nccl_watch_exit();
    shc_nccl_lock();
    if (slot == NULL || !shc_nccl_is_accepted(code)) {
        shc_nccl_close(comm);
    } else {
        comm->handle = __atomic_load_n(slot, __ATOMIC_RELAXED); /* NCCL's thread may store it */
        comm->slot = comm->handle == NULL ? slot : NULL;
        shc_nccl_watch_if_ready(comm);
    }
    shc_nccl_unlock();
    return code;
}

/* ---- From an id ---- */

/* NULL if it is not to be watched. */
static shc_nccl_comm *begin_init(const ncclUniqueId *id, int size, int rank, const ncclComm_t *slot,
                                 const ncclConfig_t *config)
{
    if (id == NULL || slot == NULL || rank < 0 || rank >= size) {
        return NULL;
    }
    shc_venue venue;
    memcpy(&venue, id->internal + VENUE_AT, sizeof venue);
    shc_errand_config errand = {.ticket = {.gathering = hash_id(id),
                                           .size = size,
                                           .place = rank,
                                           .warn_after_ns = shc_nccl_settings.warn_after_ns}};
    shc_status status =
        venue.mark == SHC_VENUE_MARK
            ? shc_nccl_start(errand.ticket.gathering, rank, size)
            : shc_fail(SHC_ERR_STATE, "its unique id does not say where its ranks are to meet. "
                                      "The process that makes the id needs the plugin too");
    if (status != SHC_OK) {
        shc_nccl_warn("a new NCCL communicator");
        return NULL;
    }
    char name[32];
    snprintf(name, sizeof name, "nccl-%04x", (unsigned)(errand.ticket.gathering & 0xffff));
    shc_nccl_lock();
    shc_nccl_comm *comm =
        begin(&venue, &errand, slot, given_name(config) != NULL ? given_name(config) : name);
    shc_nccl_unlock();
    return comm;
}

ncclResult_t shc_wrap_ncclCommInitRank(const void *caller, shc_real_ncclCommInitRank *real,
                                       ncclComm_t *result, int size, ncclUniqueId id, int rank)
{
    (void)caller;
    shc_nccl_comm *comm = begin_init(&id, size, rank, result, NULL);
    return end(comm, result, real(result, size, id, rank));
}

ncclResult_t shc_wrap_ncclCommInitRankConfig(const void *caller,
                                             shc_real_ncclCommInitRankConfig *real,
                                             ncclComm_t *result, int size, ncclUniqueId id,
                                             int rank, ncclConfig_t *config)
{
    (void)caller;
    shc_nccl_comm *comm = begin_init(&id, size, rank, result, config);
    return end(comm, result, real(result, size, id, rank, config));
}

ncclResult_t shc_wrap_ncclCommInitRankScalable(const void *caller,
                                               shc_real_ncclCommInitRankScalable *real,
                                               ncclComm_t *result, int size, int rank, int id_count,
                                               ncclUniqueId *ids, ncclConfig_t *config)
{
    (void)caller;
    shc_nccl_comm *comm = begin_init(id_count > 0 ? ids : NULL, size, rank, result, config);
    return end(comm, result, real(result, size, rank, id_count, ids, config));
}

ncclResult_t shc_wrap_ncclCommInitAll(const void *caller, shc_real_ncclCommInitAll *real,
                                      ncclComm_t *results, int count, const int *devices)
{
    (void)caller;
    shc_set_error("all its ranks are in one process");
    shc_nccl_warn("a communicator of ncclCommInitAll");
    return real(results, count, devices);
}

/* ---- From a parent ---- */

/* The lock is held. */
static shc_nccl_comm *begin_child(const shc_errand_config *errand, const ncclComm_t *slot,
                                  const ncclConfig_t *config, const char *suffix)
{
    char name[2 * sizeof errand->parent->name];
    snprintf(name, sizeof name, "%s/%s", errand->parent->name, suffix);
    return begin(&errand->parent->venue, errand, slot,
                 given_name(config) != NULL ? given_name(config) : name);
}

static shc_nccl_comm *begin_split(shc_nccl_comm *parent, int color, int key, const ncclComm_t *slot,
                                  const ncclConfig_t *config)
{
    char suffix[48];
    shc_errand_config errand = {.ticket = {.gathering = shc_hash_word(parent->id, ++parent->splits),
                                           .color = color,
                                           .key = key},
                                .parent = parent};
    snprintf(suffix, sizeof suffix, "split %u color %d", (unsigned)parent->splits, color);
    return begin_child(&errand, slot, config, suffix);
}

static shc_nccl_comm *begin_shrink(shc_nccl_comm *parent, const int *excluded, int count,
                                   const ncclComm_t *slot, const ncclConfig_t *config)
{
    char suffix[48];
    shc_errand_config errand = {.ticket.gathering = shc_hash_word(~parent->id, ++parent->shrinks),
                                .parent = parent,
                                .excluded = excluded,
                                .excluded_count = count};
    for (int i = 0; i < count; i++) { /* in any order */
        errand.ticket.gathering += shc_hash_word(0, (uint64_t)excluded[i]);
    }
    snprintf(suffix, sizeof suffix, "shrink %u", (unsigned)parent->shrinks);
    return begin_child(&errand, slot, config, suffix);
}

ncclResult_t shc_wrap_ncclCommSplit(const void *caller, shc_real_ncclCommSplit *real,
                                    ncclComm_t handle, int color, int key, ncclComm_t *result,
                                    ncclConfig_t *config)
{
    shc_nccl_lock();
    shc_nccl_comm *parent = shc_nccl_find(handle);
    shc_nccl_comm *comm = parent != NULL ? begin_split(parent, color, key, result, config) : NULL;
    shc_nccl_unlock();

    shc_nccl_call call = shc_nccl_bare_call("ncclCommSplit", "ncclCommSplit", SHC_FOREIGN_BARE);
    shc_group_enter(handle, &call, caller, NULL);
    ncclResult_t code = real(handle, color, key, result, config);
    shc_group_leave(code);
    return end(comm, color != NCCL_SPLIT_NOCOLOR ? result : NULL, code);
}

/* The ranks that are excluded do not call it, so it is not one of the parent's collectives. */
ncclResult_t shc_wrap_ncclCommShrink(const void *caller, shc_real_ncclCommShrink *real,
                                     ncclComm_t handle, int *excluded, int count,
                                     ncclComm_t *result, ncclConfig_t *config, int flags)
{
    (void)caller;
    shc_nccl_comm *comm = NULL;
    shc_nccl_lock();
    shc_nccl_comm *parent = shc_nccl_find(handle);
    if (parent != NULL && (flags & NCCL_SHRINK_ABORT)) {
        shc_nccl_drop(parent);
    }
    if (parent != NULL && excluded != NULL && count > 0) {
        comm = begin_shrink(parent, excluded, count, result, config);
    }
    shc_nccl_unlock();
    return end(comm, result, real(handle, excluded, count, result, config, flags));
}
