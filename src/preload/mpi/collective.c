/* Records collectives, and their waits. */
#include "preload/mpi/collective.h"

#include "preload/mpi/check.h"
#include "preload/mpi/describe.h"
#include "preload/mpi/ledger.h"
#include "preload/mpi/requests.h"
#include "preload/mpi/wrappers.h"

bool collective_open(collective *call, const void *caller, const shc_signature *name, MPI_Comm mpi)
{
    watched_comm *comm = comm_find(mpi);
    if (comm == NULL) {
        return false;
    }
    call->operation = (operation){.comm = comm,
                                  .name = name,
                                  .role = ROLE_COLLECTIVE,
                                  .manner = SHC_MAY_WAIT_FOR_CALL,
                                  .peer = -1};
    call->signature = *name;
    call->operation.site = thread_site(caller);
    call->thread = thread_enter();
    call->has_shares = false;
    return true;
}

static void post(collective *call)
{
    call->operation.number =
        comm_post(call->operation.comm, &call->signature, call->operation.site);
    call->operation.sequence = call->signature.sequence;
    if (call->has_shares) {
        ledger_enter(call);
    }
}

void collective_block(collective *call)
{
    post(call);
    if (job.settings.check) {
        call->operation.manner = SHC_WAITS_FOR_CALL; /* the check does, whatever the call */
    }
    operation_block(call->thread, &call->operation, NULL, call->operation.site, NULL);
    if (job.settings.check) {
        check_call(call, true);
    }
}

void collective_void(watched_comm *comm)
{
    comm_void(comm);
    ledger_void();
}

static void note_code(const collective *call, int code)
{
    if (code != MPI_SUCCESS) {
        collective_void(call->operation.comm);
    }
}

int collective_end(collective *call, int code)
{
    operation_unblock(call->thread);
    operation_end(&call->operation, NULL);
    note_code(call, code);
    return code;
}

void collective_start(collective *call)
{
    post(call);
    if (job.settings.check) {
        check_call(call, false);
    }
}

/* Open MPI sets the handle of a new communicator at once. */
int collective_keep(collective *call, int code, const MPI_Request *request, const MPI_Comm *child)
{
    pending started = {.operation = call->operation, .is_active = true};
    if (code == MPI_SUCCESS && child != NULL) {
        started.child = *child;
        started.child_number = ++call->operation.comm->children;
    }
    note_code(call, code);
    return requests_add(code, request, &started);
}

int collective_keep_persistent(collective *call, int code, const MPI_Request *request)
{
    pending made = {.operation = call->operation, .is_persistent = true};
    operation_end(&call->operation, NULL);
    note_code(call, code);
    made.operation.comm =
        code == MPI_SUCCESS
            ? comm_for_persistent(call->operation.comm, ++call->operation.comm->children,
                                  call->signature.label)
            : NULL;
    if (made.operation.comm != NULL) {
        requests_add(code, request, &made);
        comm_release(made.operation.comm);
    }
    return code;
}

/* ---- Non-blocking constructors ---- */

int watch_Comm_idup(const void *caller, MPI_Comm comm, MPI_Comm *child, MPI_Request *request)
{
    collective call;
    if (!collective_open(&call, caller, NAMED(MPI_Comm_idup), comm)) {
        return PMPI_Comm_idup(comm, child, request);
    }
    describe_barrier(&call);
    collective_start(&call);
    return collective_keep(&call, PMPI_Comm_idup(comm, child, request), request, child);
}

#if HAS_MPI_4
int watch_Comm_idup_with_info(const void *caller, MPI_Comm comm, MPI_Info info, MPI_Comm *child,
                              MPI_Request *request)
{
    collective call;
    if (!collective_open(&call, caller, NAMED(MPI_Comm_idup_with_info), comm)) {
        return PMPI_Comm_idup_with_info(comm, info, child, request);
    }
    describe_barrier(&call);
    collective_start(&call);
    return collective_keep(&call, PMPI_Comm_idup_with_info(comm, info, child, request), request,
                           child);
}
#endif
