/* Keeps the table of requests, and watches the calls that start, cancel and free them. */
#include "preload/mpi/requests.h"

#include "preload/mpi/table.h"
#include "preload/mpi/wrappers.h"

static table by_handle = TABLE_OF(pending);
_Atomic uint64_t requests_latest_serial;

void pending_end(const pending *taken, const MPI_Status *status)
{
    const operation *done = &taken->operation;
    if (taken->is_active) {
        operation_end(done, status);
    }
    if (taken->child != NULL) {
        comm_adopt(done->comm, taken->child_number, done->name->label, taken->child);
    }
    comm_release(done->comm);
}

/* What had the same handle has ended. That is usual: Open MPI has one request for all the sends
 * that end at once. */
int requests_add(int code, const MPI_Request *request, const pending *made)
{
    pending earlier;
    pending *place = NULL;
    job_lock();
    if (code == MPI_SUCCESS && (place = table_find(&by_handle, (uintptr_t)*request)) != NULL) {
        earlier = *place;
    }
    bool replaces = place != NULL;
    if (code == MPI_SUCCESS &&
        (replaces || (place = table_add(&by_handle, (uintptr_t)*request)) != NULL)) {
        *place = *made;
        place->serial = requests_serial() + 1;
        atomic_store_explicit(&requests_latest_serial, place->serial, memory_order_relaxed);
        made->operation.comm->users++;
    }
    job_unlock();
    if (replaces) {
        pending_end(&earlier, NULL);
    } else if (code != MPI_SUCCESS && made->is_active) {
        operation_fail(&made->operation, NULL, code);
    } else if (code == MPI_SUCCESS && place == NULL) {
        comm_run_out_of_memory();
    }
    return code;
}

bool requests_take(MPI_Request request, uint64_t serial, pending *taken)
{
    job_lock();
    pending *found = table_find(&by_handle, (uintptr_t)request);
    bool is_there = found != NULL && found->is_active && found->serial <= serial;
    if (is_there) {
        *taken = *found;
        found->is_active = false;
        if (found->is_persistent) {
            found->operation.comm->users++;
        } else {
            table_remove(&by_handle, found);
        }
    }
    job_unlock();
    return is_there;
}

/* Active or not. */
static bool copy_out(MPI_Request request, pending *copy, bool removes)
{
    job_lock();
    pending *found = table_find(&by_handle, (uintptr_t)request);
    if (found != NULL) {
        *copy = *found;
        if (removes) {
            table_remove(&by_handle, found);
        } else {
            found->operation.comm->users++;
        }
    }
    job_unlock();
    return found != NULL;
}

bool requests_peek(MPI_Request request, pending *seen)
{
    if (!copy_out(request, seen, false)) {
        return false;
    }
    if (!seen->is_active) {
        comm_release(seen->operation.comm);
    }
    return seen->is_active;
}

void requests_stop(void)
{
    for (size_t place = 0; place < by_handle.capacity; place++) {
        const pending *left = table_at(&by_handle, place);
        if (left != NULL) {
            comm_release(left->operation.comm);
        }
    }
    table_clear(&by_handle);
}

/* ---- The calls ---- */

static void start(const void *caller, MPI_Request request)
{
    pending started;
    if (!copy_out(request, &started, false)) {
        return;
    }
    operation *begun = &started.operation;
    if (started.is_persistent && begun->role == ROLE_COLLECTIVE) {
        shc_signature call = *NAMED(MPI_Start);
        begun->number = comm_post(begun->comm, &call, thread_site(caller));
        begun->sequence = call.sequence;
    } else if (started.is_persistent) {
        begun->may_end_alone &=
            begun->role == ROLE_SEND; /* its last receive may have been cancelled */
        message_begin(begun, thread_site(caller));
    }
    started.is_active = true;
    job_lock();
    pending *place = table_find(&by_handle, (uintptr_t)request);
    if (place != NULL) {
        *place = started;
    }
    job_unlock();
    comm_release(begun->comm);
}

int watch_Start(const void *caller, MPI_Request *request)
{
    thread_enter();
    if (request != NULL) {
        start(caller, *request);
    }
    return PMPI_Start(request);
}

int watch_Startall(const void *caller, int count, MPI_Request requests[])
{
    thread_enter();
    for (int i = 0; requests != NULL && i < count; i++) {
        start(caller, requests[i]);
    }
    return PMPI_Startall(count, requests);
}

int watch_Cancel(const void *caller, MPI_Request *request)
{
    (void)caller;
    job_lock();
    pending *found = request != NULL ? table_find(&by_handle, (uintptr_t)*request) : NULL;
    if (found != NULL) {
        found->operation.may_end_alone = true;
    }
    job_unlock();
    return PMPI_Cancel(request);
}

/* A receive that is freed before its end may still take a message, so it stays expected. */
int watch_Request_free(const void *caller, MPI_Request *request)
{
    pending freed;
    thread_enter();
    if (request == NULL || !copy_out(*request, &freed, true)) {
        return PMPI_Request_free(request);
    }
    int has_ended = 0;
    MPI_Status status;
    if (freed.is_active && freed.operation.role == ROLE_RECEIVE) {
        PMPI_Request_get_status(*request, &has_ended, &status);
        freed.is_active = has_ended;
    } else if (freed.is_persistent && freed.operation.role == ROLE_COLLECTIVE) {
        comm_end(freed.operation.comm, "MPI_Request_free", thread_site(caller));
    }
    freed.child = NULL;
    pending_end(&freed, has_ended ? &status : NULL);
    return PMPI_Request_free(request);
}
