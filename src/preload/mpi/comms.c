/* Keeps track of communicators. An attribute tells us of each one's end, however that comes. */
#include "preload/mpi/comms.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "preload/mpi/accelerate.h"
#include "preload/mpi/audit.h"
#include "preload/mpi/check.h"
#include "preload/mpi/table.h"
#include "preload/mpi/wrappers.h"

enum {
    /* Those that have ended stay in the record for a while, in case their audit finds a mismatch.
     */
    KEPT_AFTER_END = 16,
    CALLS_PER_AUDIT = SHC_RECORD_CALLS / 4,
    NAME_BYTES = sizeof(((shc_comm_facts *)0)->name)
};

static table by_handle = TABLE_OF(watched_comm *);
static watched_comm *latest;
static watched_comm *kept[KEPT_AFTER_END];
static size_t ends;
static MPI_Group world_group;
static int comm_key = MPI_KEYVAL_INVALID;

watched_comm *comm_find(MPI_Comm mpi)
{
    job_lock();
    watched_comm *const *found = table_find(&by_handle, (uintptr_t)mpi);
    watched_comm *comm = found != NULL ? *found : NULL;
    job_unlock();
    return comm;
}

void comm_hold(watched_comm *comm)
{
    job_lock();
    comm->users++;
    job_unlock();
}

static void release_members(members *ranks)
{
    job_lock();
    bool is_last = --ranks->users == 0;
    job_unlock();
    if (is_last) {
        free(ranks);
    }
}

void comm_release(watched_comm *comm)
{
    job_lock();
    bool is_last = --comm->users == 0;
    job_unlock();
    if (is_last) {
        release_members(comm->members);
        free(comm);
    }
}

/* ---- Their beginning ---- */

/* NULL for want of memory. */
static members *list_members(MPI_Group group, int size)
{
    members *listed = calloc(1, sizeof *listed + (size_t)size * sizeof(int));
    int *ranks = listed != NULL ? malloc((size_t)size * sizeof *ranks) : NULL;
    if (ranks == NULL) {
        free(listed);
        return NULL;
    }
    listed->users = 1;
    for (int rank = 0; rank < size; rank++) {
        listed->job_ranks[rank] = ranks[rank] = rank;
    }
    if (group != world_group) { /* translating takes MPI quadratic time */
        PMPI_Group_translate_ranks(group, size, ranks, world_group, listed->job_ranks);
    }
    free(ranks);
    return listed;
}

static members *share_members(const watched_comm *parent)
{
    job_lock();
    parent->members->users++;
    job_unlock();
    return parent->members;
}

static members *find_members(const watched_comm *parent, MPI_Comm child, int size)
{
    MPI_Group group;
    MPI_Group parents = MPI_GROUP_NULL;
    PMPI_Comm_group(child, &group);
    if (parent != NULL && !parent->has_ended) {
        PMPI_Comm_group(parent->mpi, &parents);
    }
    members *found =
        parent != NULL && group == parents ? share_members(parent) : list_members(group, size);
    PMPI_Group_free(&group);
    if (parents != MPI_GROUP_NULL) {
        PMPI_Group_free(&parents);
    }
    return found;
}

void comm_run_out_of_memory(void)
{
    bool must_end = job.settings.check || job.settings.accelerate;
    shc_warn("%srank %d has no memory to watch a communicator",
             must_end ? "" : "warning: ", job.rank);
    if (must_end) {
        PMPI_Abort(MPI_COMM_WORLD, SHC_FAULT_EXIT_STATUS);
    }
}

/* `draft` has its handle, rank, size and members. Groups that are made together differ in their
 * first member. */
static watched_comm *open_comm(watched_comm draft, uint64_t origin, const char *name)
{
    watched_comm *comm = draft.members != NULL ? malloc(sizeof *comm) : NULL;
    job_lock();
    watched_comm **place =
        comm != NULL && draft.mpi != NULL ? table_add(&by_handle, (uintptr_t)draft.mpi) : NULL;
    if (place != NULL) {
        *place = comm;
    }
    job_unlock();
    if (comm == NULL || (place == NULL && draft.mpi != NULL)) {
        free(comm);
        if (draft.members != NULL) {
            release_members(draft.members);
        }
        comm_run_out_of_memory();
        return NULL;
    }
    *comm = draft;
    comm->users = 1;
    shc_circle_open(
        &comm->circle,
        &(shc_circle_config){.settings = &job.settings,
                             .id = shc_hash_word(origin, (uint64_t)comm_job_rank(comm, 0)) | 1,
                             .name = name,
                             .flags = SHC_COMM_OF_MPI | SHC_COMM_NEEDS_CALLER,
                             .size = comm->size,
                             .members = comm->members->job_ranks});
    job_lock();
    comm->earlier = latest;
    *(latest != NULL ? &latest->later : &latest) = comm;
    latest = comm;
    job_unlock();
    return comm;
}

static watched_comm *watch(const watched_comm *parent, MPI_Comm mpi, uint64_t origin,
                           const char *name)
{
    watched_comm draft = {.mpi = mpi};
    PMPI_Comm_rank(mpi, &draft.rank);
    PMPI_Comm_size(mpi, &draft.size);
    if (draft.size == 1 && mpi != MPI_COMM_WORLD) {
        return NULL;
    }
    draft.members = find_members(parent, mpi, draft.size);
    watched_comm *comm = open_comm(draft, origin, name);
    if (comm != NULL) {
        PMPI_Comm_set_attr(mpi, comm_key, comm);
    }
    return comm;
}

/* As in "MPI_COMM_WORLD/Comm_split 7". Of a long one, the end says most. */
static void name_after(const watched_comm *parent, const char *function, uint64_t number,
                       char name[NAME_BYTES])
{
    char whole[3 * NAME_BYTES];
    int length =
        snprintf(whole, sizeof whole, "%s/%s %" PRIu64, shc_circle_facts(&parent->circle)->name,
                 strchr(function, '_') + 1, number);
    shc_copy_text(name, NAME_BYTES, whole + (length < NAME_BYTES ? 0 : length - NAME_BYTES + 1));
}

void comm_adopt(watched_comm *parent, uint64_t number, const char *function, MPI_Comm child)
{
    if (child != MPI_COMM_NULL) {
        char name[NAME_BYTES];
        name_after(parent, function, number, name);
        watch(parent, child, shc_hash_word(parent->circle.id, number), name);
    }
}

watched_comm *comm_for_persistent(watched_comm *parent, uint64_t number, const char *function)
{
    char name[NAME_BYTES];
    name_after(parent, function, number, name);
    watched_comm draft = {
        .rank = parent->rank, .size = parent->size, .members = share_members(parent)};
    watched_comm *comm = open_comm(draft, shc_hash_word(parent->circle.id, number), name);
    if (comm != NULL) {
        comm_hold(comm);
    }
    return comm;
}

/* It is no collective of the parent's, so it is shown as a creation by its group. No member leaves
 * that before they have agreed on an id, by when all have ended their waits. */
int watch_Comm_create_group(const void *caller, MPI_Comm comm, MPI_Group group, int tag,
                            MPI_Comm *child)
{
    static _Atomic uint64_t creations; /* it publishes nothing */
    watched_comm *parent = comm_find(comm);
    int size = 0;
    int rank = MPI_UNDEFINED;
    if (parent != NULL && group != NULL && group != MPI_GROUP_NULL) {
        PMPI_Group_size(group, &size);
        PMPI_Group_rank(group, &rank);
    }
    if (size < 2 || rank == MPI_UNDEFINED) {
        return PMPI_Comm_create_group(comm, group, tag, child);
    }
    members *ranks = list_members(group, size);
    char name[NAME_BYTES];
    name_after(parent, "MPI_Comm_create_group", (uint64_t)tag, name);
    shc_circle_config config = {.settings = &job.settings,
                                .id = shc_hash_word(~parent->circle.id, (uint64_t)tag),
                                .name = name,
                                .flags = SHC_COMM_OF_MPI | SHC_COMM_FORMING,
                                .size = size,
                                .members = ranks != NULL ? ranks->job_ranks : NULL};
    for (int i = 0; ranks != NULL && i < size; i++) {
        config.id = shc_hash_word(config.id, (uint64_t)ranks->job_ranks[i]);
    }
    shc_circle lobby;
    shc_signature call = *NAMED(MPI_Comm_create_group);
    shc_waiter *waiter = &thread_enter()->waiter;
    uint64_t site = thread_site(caller);
    shc_circle_open(&lobby, &config);
    uint64_t number = shc_circle_post(&lobby, &call, site, true);
    waiter->wait = (shc_guest_wait){
        .circle = &lobby, .site = site, .number = number, .sequence = 1, .awaited = -1};
    shc_waiter_begin(waiter, SHC_WAITING_BLOCKED);
    int code = PMPI_Comm_create_group(comm, group, tag, child);
    shc_waiter_end(waiter);
    if (code == MPI_SUCCESS) {
        uint64_t origin = rank == 0 ? shc_hash_word(config.id, ++creations) : 0;
        PMPI_Allreduce(MPI_IN_PLACE, &origin, 1, MPI_UINT64_T, MPI_BOR, *child);
        watch(parent, *child, origin, name);
    }
    shc_circle_end(&lobby, number, 1);
    shc_circle_close(&lobby);
    free(ranks);
    return code;
}

int watch_Comm_set_name(const void *caller, MPI_Comm comm, const char *name)
{
    (void)caller;
    watched_comm *named = comm_find(comm);
    int code = PMPI_Comm_set_name(comm, name);
    if (code == MPI_SUCCESS && named != NULL && name[0] != '\0') {
        shc_circle_set_name(&named->circle, name);
    }
    return code;
}

/* ---- Their calls ---- */

uint64_t comm_post(watched_comm *comm, shc_signature *call, uint64_t site)
{
    if (call->dtype == SHC_ELEMENT_PACKED && !comm->is_untyped) {
        comm->is_untyped = true;
        shc_circle_add_flags(&comm->circle, SHC_COMM_UNTYPED);
    }
    uint64_t past = comm->untyped_digest;
    comm->untyped_digest =
        (past ^ past >> 29) * UINT64_C(0x94d049bb133111eb) + shc_signature_untyped(call);
    uint64_t number = shc_circle_post(&comm->circle, call, site, true);
    if (call->sequence % CALLS_PER_AUDIT == 0 && !comm->has_ended) {
        audit_calls(comm);
    }
    return number;
}

static void take_out_of_record(watched_comm *comm)
{
    job_lock(); /* a receive's end may be counted in its tally */
    shc_circle_close(&comm->circle);
    job_unlock();
}

void comm_void(watched_comm *comm)
{
    comm->is_void = true;
    take_out_of_record(comm);
}

/* ---- Their end ---- */

static void post_last_call(watched_comm *comm, const char *function, uint64_t site)
{
    shc_signature call = {.kind = SHC_FOREIGN_LAST};
    shc_copy_text(call.label, sizeof call.label, function);
    comm->has_ended = true;
    uint64_t number = comm_post(comm, &call, site);
    shc_circle_end(&comm->circle, number, call.sequence);
    audit_calls(comm);
}

static void drop(watched_comm *comm)
{
    if (comm != NULL) {
        take_out_of_record(comm);
        comm_release(comm);
    }
}

static void withdraw(watched_comm *comm)
{
    check_finish(comm);
    accelerate_stop(comm);
    job_lock();
    if (comm->mpi != NULL) {
        table_remove(&by_handle, table_find(&by_handle, (uintptr_t)comm->mpi));
    }
    *(comm->later != NULL ? &comm->later->earlier : &latest) = comm->earlier;
    if (comm->earlier != NULL) {
        comm->earlier->later = comm->later;
    }
    job_unlock();
}

void comm_end(watched_comm *comm, const char *function, uint64_t site)
{
    post_last_call(comm, function, site);
    withdraw(comm);
    job_lock();
    watched_comm **place = &kept[ends++ % KEPT_AFTER_END];
    watched_comm *oldest = *place;
    *place = comm;
    job_unlock();
    drop(oldest);
}

static int note_end(MPI_Comm mpi, int key, void *unused, void *also_unused)
{
    (void)key, (void)unused, (void)also_unused;
    watched_comm *comm = comm_find(mpi); /* none is found after comms_stop() */
    if (comm != NULL) {
        const void *caller = thread_enter()->caller;
        comm_end(comm, "MPI_Comm_free", caller != NULL ? thread_site(caller) : 0);
    }
    return MPI_SUCCESS;
}

int watch_Comm_free(const void *caller, MPI_Comm *comm)
{
    const void *outer = thread_find()->caller; /* an attribute's callback may free another */
    thread_find()->caller = caller;
    int code = PMPI_Comm_free(comm);
    thread_find()->caller = outer;
    return code;
}

watched_comm *comms_start(void)
{
    PMPI_Comm_group(MPI_COMM_WORLD, &world_group);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_end, &comm_key, NULL);
    return watch(NULL, MPI_COMM_WORLD, WORLD_ID, "MPI_COMM_WORLD");
}

void comms_end(uint64_t site)
{
    for (watched_comm *comm = latest; comm != NULL; comm = comm->earlier) {
        post_last_call(comm, "MPI_Finalize", site);
    }
}

void comms_stop(void)
{
    for (watched_comm *comm; (comm = latest) != NULL;) {
        withdraw(comm);
        drop(comm);
    }
    for (size_t i = 0; i < KEPT_AFTER_END; i++) {
        drop(kept[i]);
        kept[i] = NULL;
    }
    table_clear(&by_handle);
    PMPI_Comm_delete_attr(MPI_COMM_WORLD, comm_key); /* Open MPI 4 would keep it, and so the key */
    PMPI_Comm_free_keyval(&comm_key);
    PMPI_Group_free(&world_group);
}
