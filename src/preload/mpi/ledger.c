/* Keeps and compares accounts. */
#include "preload/mpi/ledger.h"

#include <stdio.h>
#include <stdlib.h>

/* What has passed one way between two ranks. Each call has its own weight in the hashes, so that
 * errors do not cancel. */
typedef struct account {
    uint64_t typed;
    uint64_t untyped;
    uint64_t count;
    uint64_t site; /* this and the next two are of the latest call that had a share */
    uint16_t function;
    uint8_t element;
    bool has_packed;
} account;

typedef struct ledger {
    account *sent;
    account *received;
    account *claimed; /* what the others say that they have sent */
} ledger;

static ledger whole_job; /* by rank in the job; under the job's lock */

static _Atomic bool is_void; /* it publishes nothing */

static bool open_ledger(ledger *book, int ranks)
{
    book->sent = calloc(3 * (size_t)ranks, sizeof(account));
    book->received = book->sent != NULL ? book->sent + ranks : NULL;
    book->claimed = book->sent != NULL ? book->received + ranks : NULL;
    return book->sent != NULL;
}

bool ledger_start(void)
{
    return open_ledger(&whole_job, job.ranks);
}

/* ---- Entering ---- */

static void credit(account *to, const collective *call, uint64_t weight, elements share)
{
    if (share.bytes > 0) {
        job_lock();
        to->typed += weight * elements_code(share);
        to->untyped += weight * share.bytes;
        to->count += share.count;
        to->site = call->operation.site;
        to->function = (uint16_t)call->signature.label_hash;
        to->element = share.element;
        to->has_packed |= share.element == SHC_ELEMENT_PACKED;
        job_unlock();
    }
}

/* `places` gives each rank's account, and NULL means its own number. */
static void enter_shares(account *accounts, const int *places, const collective *call,
                         const shares *side)
{
    const watched_comm *comm = call->operation.comm;
    uint64_t weight = shc_hash_word(comm->circle.id, call->signature.sequence) | 1;
    int root = call->signature.root;
    if (side->counts == NULL) {
        if (root >= 0 && root < comm->size) {
            credit(&accounts[places != NULL ? places[root] : root], call, weight, side->with_root);
        }
        return;
    }
    datatype type = type_describe(side->type);
    for (int rank = 0; rank < comm->size; rank++) {
        if (rank != comm->rank && side->counts[rank] > 0) {
            credit(&accounts[places != NULL ? places[rank] : rank], call, weight,
                   side->types != NULL ? elements_of(side->counts[rank], side->types[rank])
                                       : type_times(&type, side->counts[rank]));
        }
    }
}

void ledger_enter(const collective *call)
{
    const int *job_ranks = call->operation.comm->members->job_ranks;
    enter_shares(whole_job.sent, job_ranks, call, &call->sent);
    enter_shares(whole_job.received, job_ranks, call, &call->received);
}

void ledger_void(void)
{
    is_void = true;
}

/* ---- Comparing ---- */

static shc_signature summarise(const account *of, const account *other)
{
    uint16_t function = of->function != NO_FUNCTION ? of->function : other->function;
    shc_signature summary = named_calls[function < FUNCTION_END ? function : NO_FUNCTION];
    summary.kind = SHC_FOREIGN_DATA;
    summary.dtype = summary.output_dtype = of->element != 0 ? of->element : other->element;
    summary.count = of->count;
    summary.counts_hash = of->element == other->element ? of->typed : 0;
    return summary;
}

static void compare(const account *expected, const account *claimed, int sender)
{
    bool compares_types = !expected->has_packed && !claimed->has_packed;
    if (expected->untyped != claimed->untyped ||
        (compares_types && expected->typed != claimed->typed)) {
        char subject[64];
        snprintf(subject, sizeof subject, "what rank %d has sent to rank %d", sender, job.rank);
        shc_guest_dispute(subject, summarise(expected, claimed), expected->site, sender,
                          summarise(claimed, expected));
    }
}

/* The barrier holds the others back until there is a verdict. */
static void settle(const ledger *book, MPI_Comm mpi, int ranks, const int *job_ranks)
{
    int code = PMPI_Alltoall(book->sent, sizeof(account), MPI_BYTE, book->claimed, sizeof(account),
                             MPI_BYTE, mpi);
    for (int rank = 0; code == MPI_SUCCESS && rank < ranks; rank++) {
        compare(&book->received[rank], &book->claimed[rank],
                job_ranks != NULL ? job_ranks[rank] : rank);
    }
    PMPI_Barrier(mpi);
}

void ledger_check(const collective *call)
{
    const watched_comm *comm = call->operation.comm;
    ledger book;
    if (!open_ledger(&book, comm->size)) {
        comm_run_out_of_memory();
        return;
    }
    enter_shares(book.sent, NULL, call, &call->sent);
    enter_shares(book.received, NULL, call, &call->received);
    settle(&book, comm->mpi, comm->size, comm->members->job_ranks);
    free(book.sent);
}

/* One sum over the job is 0 if all pairs agree, which spares a healthy job the all-to-all. */
void ledger_conclude(void)
{
    uint64_t balance = 0;
    for (int peer = 0; peer < job.ranks; peer++) {
        uint64_t out = shc_hash_word((uint64_t)job.rank << 32, (uint64_t)peer) | 1;
        uint64_t in = shc_hash_word((uint64_t)peer << 32, (uint64_t)job.rank) | 1;
        balance += out * whole_job.sent[peer].typed - in * whole_job.received[peer].typed;
    }
    uint64_t sums[] = {balance, is_void};
    if (PMPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_UINT64_T, MPI_SUM, job.own) == MPI_SUCCESS &&
        sums[0] != 0 && sums[1] == 0) {
        settle(&whole_job, job.own, job.ranks, NULL);
    }
    free(whole_job.sent);
}
