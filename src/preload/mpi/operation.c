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
    return shc_flow_bin(comm->circle.id, tag);
}

static void count_open_receive(watched_comm *comm, unsigned bin, int change)
{
    uint64_t *bins = &shc_circle_tally(&comm->circle)->open_bins;
    comm->open_receives[bin] += (unsigned)change;
    uint64_t bit = bin < SHC_TAGGED_BINS ? UINT64_C(1) << bin : 0;
    comm->open_bins =
        comm->open_receives[bin] != 0 ? comm->open_bins | bit : comm->open_bins & ~bit;
    *bins = comm->open_receives[SHC_TAGGED_BINS] != 0 ? ALL_BINS : comm->open_bins;
}

/* The job's lock is held. */
static void count_receive(const operation *receive, int change)
{
    unsigned bin = receive->tag >= 0 ? bin_of(receive->comm, receive->tag) : SHC_TAGGED_BINS;
    if (receive->peer < 0) {
        count_open_receive(receive->comm, bin, change);
        return;
    }
    uint16_t *expected = shc_record_flow(job.record, receive->peer)->expected;
    if (bin < SHC_TAGGED_BINS) {
        expected[bin] += change;
        return;
    }
    for (bin = 0; bin < SHC_TAGGED_BINS; bin++) {
        expected[bin] += change;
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

void operation_fail(const operation *failed, const MPI_Status *status, int code)
{
    if (failed->role == ROLE_SEND) {
        job_lock();
        shc_record_flow(job.record, failed->peer)->sent[bin_of(failed->comm, failed->tag)]--;
        job_unlock();
    }
    operation_end(failed, job_is_truncation(code) ? status : NULL);
}

shc_want message_want(const operation *message)
{
    return (shc_want){.peer = message->peer,
                      .bins =
                          message->tag >= 0 ? 1U << bin_of(message->comm, message->tag) : ALL_BINS,
                      .is_send = message->role == ROLE_SEND};
}

void operation_describe_wait(const operation *awaited, const char *within, uint64_t site,
                             shc_guest_wait *wait)
{
    bool is_message = awaited->role != ROLE_COLLECTIVE;
    wait->circle = &awaited->comm->circle;
    wait->site = site;
    wait->number = awaited->number;
    wait->sequence = awaited->sequence;
    wait->manner = is_message ? SHC_WAITS_FOR_ANY_WANT : awaited->manner;
    wait->awaited = awaited->peer;
    wait->function = is_message ? awaited->name->label : NULL;
    wait->within = within;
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
