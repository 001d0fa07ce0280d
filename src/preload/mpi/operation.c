/* Counts messages, and says what operations wait for. */
#include "preload/mpi/operation.h"

#include "diag/recorder/flows.h"
#include "preload/mpi/types.h"

bool message_describe(operation *message, const shc_signature *name, operation_role role,
                      MPI_Comm mpi, int peer, int tag)
{
    watched_comm *comm = comm_find(mpi);
    bool is_any = role != ROLE_SEND && peer == MPI_ANY_SOURCE;
    if (comm == NULL || (!is_any && (peer < 0 || peer >= comm->size))) {
        return false;
    }
    *message = (operation){.comm = comm,
                           .name = name,
                           .role = role,
                           .peer = is_any ? -1 : comm_job_rank(comm, peer),
                           .tag = tag};
    return true;
}

/* Reading a derived type could cost more than the message. */
void message_set_data(operation *message, int count, MPI_Datatype type)
{
    const datatype *known = type_predefined(type);
    if (known != NULL && count >= 0) {
        message->element = known->of_one.element;
        message->count = known->of_one.count * (uint64_t)count;
    }
}

static unsigned bin_of(const watched_comm *comm, int tag)
{
    return ((uint16_t)(comm->circle.id >> 32) + (unsigned)tag) % BINS;
}

static bool is_open_receive(const operation *receive)
{
    return receive->peer < 0 || receive->tag < 0;
}

/* The job's lock is held. */
static void count_receive(const operation *receive, int change)
{
    if (is_open_receive(receive)) {
        shc_circle_tally(&receive->comm->circle)->open_receives += (uint64_t)change;
    } else {
        shc_record_flow(job.record, receive->peer)->expected[bin_of(receive->comm, receive->tag)] +=
            change;
    }
}

void message_sign(const operation *message, shc_signature *call)
{
    *call = *message->name;
    call->kind = message->role == ROLE_SEND ? SHC_FOREIGN_SEND : SHC_FOREIGN_RECEIVE;
    call->root = message->peer;
    call->counts_hash = message->tag >= 0 ? (uint64_t)message->tag : UINT64_MAX;
    call->dtype = call->output_dtype = message->element;
    call->count = message->count;
}

void message_begin(operation *message, uint64_t site)
{
    shc_signature call;
    message_sign(message, &call);
    message->site = site;
    message->number = shc_circle_log(&message->comm->circle, &call, site, true);
    job_lock();
    if (message->role == ROLE_SEND) {
        shc_record_flow(job.record, message->peer)->sent[bin_of(message->comm, message->tag)]++;
    } else if (message->role == ROLE_RECEIVE) {
        count_receive(message, 1);
    }
    job_unlock();
}

static void end_receive(const operation *receive, const MPI_Status *status)
{
    const watched_comm *comm = receive->comm;
    int is_cancelled = 0;
    if (status != NULL && receive->may_end_alone) {
        PMPI_Test_cancelled(status, &is_cancelled);
    }
    bool has_message = status != NULL && !is_cancelled && status->MPI_SOURCE >= 0 &&
                       status->MPI_SOURCE < comm->size;
    job_lock();
    if (has_message) {
        shc_record_flow(job.record, comm_job_rank(comm, status->MPI_SOURCE))
            ->received[bin_of(comm, status->MPI_TAG)]++;
    }
    count_receive(receive, -1);
    job_unlock();
}

void operation_end(const operation *done, const MPI_Status *status)
{
    if (done->role == ROLE_RECEIVE) {
        end_receive(done, status);
    }
    shc_circle_end(&done->comm->circle, done->number, done->sequence);
}

shc_want message_want(const operation *message)
{
    return (shc_want){.peer = message->peer,
                      .bins = message->tag >= 0 ? 1U << bin_of(message->comm, message->tag)
                                                : (1U << BINS) - 1,
                      .is_send = message->role == ROLE_SEND};
}

void operation_describe_wait(const operation *awaited, uint64_t site, shc_guest_wait *wait)
{
    bool is_message = awaited->role != ROLE_COLLECTIVE;
    wait->circle = &awaited->comm->circle;
    wait->site = site;
    wait->number = awaited->number;
    wait->sequence = awaited->sequence;
    wait->manner = is_message ? SHC_WAITS_FOR_ANY_WANT : awaited->manner;
    wait->awaited = awaited->peer;
    wait->function = is_message ? awaited->name->label : NULL;
    wait->tag = awaited->tag;
    wait->want_count = is_message && !awaited->may_end_alone;
    if (is_message) {
        wait->wants[0] = message_want(awaited);
    }
}

void operation_start_polling(thread *self, watched_comm *comm)
{
    self->polled_comm = comm;
    shc_waiter_begin(&self->waiter, SHC_WAITING_POLLED);
}
