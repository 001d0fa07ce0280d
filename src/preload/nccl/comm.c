/* The communicators that the program has, and their ends. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "preload/nccl/parts.h"

#define VERDICT_NS SHC_SECOND

enum {
    MOST_FREED = 16 /* that stay in the record */
};

shc_nccl_comm *shc_nccl_comms;

static _Thread_local shc_event_pool *trash;
static int open_count;

shc_nccl_comm *shc_nccl_add(void)
{
    shc_nccl_comm *comm = calloc(1, sizeof *comm);
    shc_event_pool *pool = calloc(1, sizeof *pool);
    if (comm == NULL || pool == NULL) {
        free(comm);
        free(pool);
        shc_set_error("out of memory");
        return NULL;
    }
    comm->pool = pool;
    comm->users = comm->keepers = 1; /* its users are one keeper */
    comm->next = shc_nccl_comms;
    shc_nccl_comms = comm;
    open_count++;
    shc_meeting_hold(1); /* it may be split at any time */
    return comm;
}

/* ---- Handles ---- */

static shc_nccl_comm *look_up(ncclComm_t handle)
{
    shc_nccl_comm *comm = handle != NULL ? shc_nccl_comms : NULL;
    while (comm != NULL && comm->handle != handle) {
        comm = comm->next;
    }
    return comm;
}

/* The program may have seen the handle arrive, and freed the place. */
static ncclComm_t read_slot(ncclComm_t *slot)
{
    ncclComm_t handle = NULL;
    struct iovec to = {&handle, sizeof(ncclComm_t)};
    struct iovec from = {slot, sizeof(ncclComm_t)};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof(ncclComm_t) ? handle : NULL;
}

void shc_nccl_adopt(void)
{
    for (shc_nccl_comm *comm = shc_nccl_comms; comm != NULL; comm = comm->next) {
        ncclComm_t handle = comm->slot != NULL ? read_slot(comm->slot) : NULL;
        if (handle != NULL && look_up(handle) == NULL) {
            comm->handle = handle;
            comm->slot = NULL;
            shc_nccl_watch_if_ready(comm);
        }
    }
}

shc_nccl_comm *shc_nccl_find(ncclComm_t handle)
{
    shc_nccl_comm *comm = look_up(handle);
    if (comm == NULL) {
        shc_nccl_adopt();
        comm = look_up(handle);
    }
    return comm;
}

/* ---- Stages ---- */

void shc_nccl_watch_if_ready(shc_nccl_comm *comm)
{
    if (comm->stage != SHC_NCCL_FORMING || comm->members == NULL ||
        (comm->handle == NULL && !comm->has_last_call)) {
        return;
    }
    shc_circle_config config = {.settings = &shc_nccl_settings,
                                .id = comm->id,
                                .name = comm->name,
                                .flags = SHC_COMM_OF_NCCL,
                                .size = comm->size,
                                .members = comm->members};
    shc_circle_open(&comm->circle, &config);
    shc_waiter_open(&comm->waiter);
    comm->stage = SHC_NCCL_WATCHED;
    shc_queue_post_backlog(comm);
    if (shc_nccl_settings.verbose) {
        shc_warn("rank %d watches the NCCL communicator \"%s\", as its rank %d of %d",
                 shc_nccl_contact.rank, comm->name, comm->rank, comm->size);
    }
}

void shc_nccl_drop(shc_nccl_comm *comm)
{
    if (!shc_nccl_is_live(comm)) {
        return;
    }
    if (comm->stage == SHC_NCCL_WATCHED) {
        shc_waiter_close(&comm->waiter);
        shc_circle_close(&comm->circle);
    }
    shc_queue_clear(comm);
    comm->stage = SHC_NCCL_DROPPED;
}

void shc_nccl_give_up(shc_nccl_comm *comm)
{
    if (shc_nccl_is_live(comm)) {
        char subject[128];
        snprintf(subject, sizeof subject, "on rank %d, the NCCL communicator \"%s\"",
                 shc_nccl_contact.rank, comm->name);
        shc_nccl_warn(subject);
        shc_nccl_drop(comm);
    }
}

/* Such an error may come of a death, and the program is about to end for it. */
void shc_nccl_heed_error(shc_nccl_comm *comm, ncclResult_t code)
{
    if (comm->stage == SHC_NCCL_WATCHED && (code == ncclRemoteError || code == ncclSystemError)) {
        shc_nccl_unlock();
        (void)shc_guest_await_verdict(VERDICT_NS);
        shc_nccl_lock();
    }
    shc_nccl_drop(comm);
}

/* ---- Freeing ---- */

void shc_nccl_let_go(shc_nccl_comm *comm)
{
    if (--comm->keepers == 0) {
        shc_nccl_comm **link = &shc_nccl_comms;
        while (*link != comm) {
            link = &(*link)->next;
        }
        *link = comm->next;
        free(comm->members);
        free(comm);
    }
}

void shc_nccl_release(shc_nccl_comm *comm)
{
    if (--comm->users == 0) {
        comm->pool->next = trash;
        trash = comm->pool;
        comm->pool = NULL;
        shc_nccl_let_go(comm);
    }
}

void shc_nccl_empty_trash(void)
{
    while (trash != NULL) {
        shc_event_pool *pool = trash;
        trash = pool->next;
        shc_driver_destroy(pool->context, pool->events, pool->count);
        free(pool->events);
        free(pool);
    }
}

static void forget_handle(shc_nccl_comm *comm)
{
    comm->handle = NULL;
    comm->slot = NULL;
}

void shc_nccl_close(shc_nccl_comm *comm)
{
    shc_nccl_drop(comm);
    shc_courier_hurry(comm);
    forget_handle(comm);
    open_count--;
    shc_meeting_hold(-1);
    shc_nccl_release(comm);
}

/* NCCL has waited for all its calls. */
static void keep_freed(shc_nccl_comm *comm)
{
    static shc_nccl_comm *freed[MOST_FREED];
    static size_t count;
    while (comm->oldest != NULL) {
        shc_queue_end(comm);
    }
    shc_waiter_close(&comm->waiter);
    shc_circle_add_flags(&comm->circle, SHC_COMM_FREED);
    comm->stage = SHC_NCCL_FREED;
    comm->keepers++;
    shc_nccl_comm **place = &freed[count++ % MOST_FREED];
    if (*place != NULL) {
        shc_circle_close(&(*place)->circle);
        shc_nccl_let_go(*place);
    }
    *place = comm;
}

/* ---- NCCL's functions ---- */

static void add_last_call(shc_nccl_comm *comm, const char *name, uint64_t site)
{
    if (shc_group_has(comm)) { /* those calls would come after it */
        shc_nccl_drop(comm);
    }
    if (!shc_nccl_is_live(comm) || comm->has_last_call) {
        return;
    }
    shc_batch *batch = malloc(sizeof *batch);
    shc_nccl_call *call = malloc(sizeof *call);
    if (batch == NULL || call == NULL) {
        free(batch);
        free(call);
        shc_set_error("out of memory");
        shc_nccl_give_up(comm);
        return;
    }
    *call = shc_nccl_bare_call(name, "", SHC_FOREIGN_LAST);
    call->site = site;
    *batch = (shc_batch){.comm = comm, .calls = call, .count = 1, .phase = SHC_BATCH_LAUNCHED};
    comm->has_last_call = true;
    shc_queue_add(batch);
}

/* With `forgets`, another communicator may have that handle by the time NCCL returns. */
static shc_nccl_comm *begin_end(ncclComm_t handle, const char *name, const void *caller,
                                bool forgets)
{
    shc_nccl_lock();
    shc_nccl_comm *comm = shc_nccl_find(handle);
    if (comm != NULL) {
        comm->users++;
        if (forgets) {
            forget_handle(comm);
        }
        shc_nccl_unlock();
        uint64_t site = shc_guest_site(caller);
        shc_nccl_lock();
        add_last_call(comm, name, site);
        shc_nccl_watch_if_ready(comm);
    }
    shc_nccl_unlock();
    return comm;
}

ncclResult_t shc_wrap_ncclCommFinalize(const void *caller, shc_real_ncclCommFinalize *real,
                                       ncclComm_t handle)
{
    shc_nccl_comm *comm = begin_end(handle, "ncclCommFinalize", caller, false);
    ncclResult_t code = real(handle);
    if (comm != NULL) {
        shc_nccl_lock();
        if (!shc_nccl_is_accepted(code)) {
            shc_nccl_heed_error(comm, code);
        }
        shc_nccl_release(comm);
        shc_nccl_unlock();
    }
    return code;
}

ncclResult_t shc_wrap_ncclCommDestroy(const void *caller, shc_real_ncclCommDestroy *real,
                                      ncclComm_t handle)
{
    shc_nccl_comm *comm = begin_end(handle, "ncclCommDestroy", caller, true);
    ncclResult_t code = real(handle);
    if (comm == NULL) {
        return code;
    }
    shc_nccl_lock();
    shc_courier_await();
    if (!shc_nccl_is_accepted(code)) {
        shc_nccl_heed_error(comm, code);
    } else if (comm->stage == SHC_NCCL_WATCHED) {
        keep_freed(comm);
        shc_guest_survey(0);
    }
    shc_nccl_close(comm);
    shc_nccl_release(comm);
    bool is_last = open_count == 0;
    shc_nccl_unlock();
    if (is_last) {
        shc_nccl_settle(true);
    }
    return code;
}

ncclResult_t shc_wrap_ncclCommAbort(const void *caller, shc_real_ncclCommAbort *real,
                                    ncclComm_t handle)
{
    (void)caller;
    shc_nccl_lock();
    shc_nccl_comm *comm = shc_nccl_find(handle);
    if (comm != NULL) {
        shc_nccl_drop(comm);
        forget_handle(comm);
    }
    shc_nccl_unlock();
    ncclResult_t code = real(handle);
    if (comm != NULL) {
        shc_nccl_lock();
        shc_nccl_close(comm);
        shc_nccl_unlock();
    }
    return code;
}

ncclResult_t shc_wrap_ncclCommRevoke(const void *caller, shc_real_ncclCommRevoke *real,
                                     ncclComm_t handle, int flags)
{
    (void)caller;
    shc_nccl_lock();
    shc_nccl_comm *comm = shc_nccl_find(handle);
    if (comm != NULL) {
        shc_nccl_drop(comm);
    }
    shc_nccl_unlock();
    return real(handle, flags);
}
