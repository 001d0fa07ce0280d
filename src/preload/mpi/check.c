/* A check is a non-blocking all-reduce on the program's communicator. Every collective starts with
 * one, so these match each other whatever the ranks go on to call. */
#include "preload/mpi/check.h"

#include <stdlib.h>

#include "preload/mpi/audit.h"
#include "preload/mpi/ledger.h"

enum {
    BRIEF_NAPS = 100
};

/* Or-ed over all ranks. A word and its complement have no bit in common only if all are equal. */
typedef struct claims {
    uint64_t digest[2];
    uint64_t untyped_digest[2];
    uint64_t is_untyped;
    uint64_t is_void;
} claims;

typedef struct check {
    claims all;
    MPI_Request request;
    operation checked;
    struct check *next;
} check;

static bool agree(const claims *all)
{
    return all->is_void || ((all->untyped_digest[0] & all->untyped_digest[1]) == 0 &&
                            (all->is_untyped || (all->digest[0] & all->digest[1]) == 0));
}

/* If the records do not have the communicator, the notes will tell. */
static void report(const watched_comm *comm)
{
    if (shc_guest_await_verdict(VERDICT_NS)) {
        return;
    }
    audit_calls(comm);
    for (uint64_t deadline_ns = shc_now_ns() + VERDICT_NS;
         shc_now_ns() < deadline_ns && !shc_guest_await_verdict(SHC_SECOND / 10);) {
        audit_read_notes();
    }
}

/* What they have found is left to the audit. */
static void forget_ended_checks(watched_comm *comm)
{
    for (check **place = &comm->checks; *place != NULL;) {
        check *late = *place;
        int is_done = 1;
        PMPI_Test(&late->request, &is_done, MPI_STATUS_IGNORE);
        if (is_done) {
            *place = late->next;
            free(late);
        } else {
            place = &late->next;
        }
    }
}

void check_call(const collective *call, bool may_block)
{
    watched_comm *comm = call->operation.comm;
    check *own = malloc(sizeof *own);
    if (own == NULL) {
        comm_run_out_of_memory();
        return;
    }
    forget_ended_checks(comm);
    *own = (check){.all = {.digest = {comm->circle.digest, ~comm->circle.digest},
                           .untyped_digest = {comm->untyped_digest, ~comm->untyped_digest},
                           .is_untyped = comm->is_untyped,
                           .is_void = comm->is_void},
                   .request = MPI_REQUEST_NULL};
    PMPI_Iallreduce(MPI_IN_PLACE, &own->all, sizeof own->all / sizeof(uint64_t), MPI_UINT64_T,
                    MPI_BOR, comm->mpi, &own->request);
    if (may_block) {
        PMPI_Wait(&own->request, MPI_STATUS_IGNORE);
    } else if (!job_await(&own->request, BRIEF_NAPS, NULL)) {
        own->checked = call->operation;
        own->next = comm->checks;
        comm->checks = own;
        return;
    }
    if (!agree(&own->all)) {
        report(comm);
    } else if (may_block && call->has_shares && !own->all.is_void) {
        ledger_check(call);
    }
    free(own);
}

void check_finish(watched_comm *comm)
{
    for (check *late; (late = comm->checks) != NULL; free(late)) {
        thread *self = thread_enter();
        comm->checks = late->next;
        operation_block(self, &late->checked, NULL, late->checked.site, NULL);
        PMPI_Wait(&late->request, MPI_STATUS_IGNORE);
        operation_unblock(self);
    }
}
