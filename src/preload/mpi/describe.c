/* From MPI's arguments to signatures. A rank is certain to wait only for those whose data it needs.
 */
#include "preload/mpi/describe.h"

static inline void set_data(collective *call, elements data)
{
    shc_signature *signature = &call->signature;
    signature->kind = SHC_FOREIGN_DATA;
    signature->dtype = signature->output_dtype = data.element;
    signature->count = data.count;
    signature->counts_hash = data.order;
    signature->bytes = data.bytes;
}

static void needs_all_if(collective *call, bool does)
{
    call->operation.manner = does ? SHC_WAITS_FOR_CALL : SHC_MAY_WAIT_FOR_CALL;
}

static bool is_root(const collective *call, int root)
{
    return call->operation.comm->rank == root;
}

static void set_root(collective *call, int root, bool needs_it)
{
    const watched_comm *comm = call->operation.comm;
    call->signature.kind = SHC_FOREIGN_ROOTED;
    call->signature.root = root;
    if (needs_it && root >= 0 && root < comm->size && root != comm->rank) {
        call->operation.peer = comm_job_rank(comm, root);
    }
}

static void set_shares(collective *call, shares sent, shares received)
{
    call->has_shares = true;
    call->sent = sent;
    call->received = received;
}

static bool all_are_positive(const collective *call, const int *counts)
{
    bool are = counts != NULL;
    for (int rank = 0; are && rank < call->operation.comm->size; rank++) {
        are = counts[rank] > 0;
    }
    return are;
}

/* The blocks of all ranks. Their sizes go into its order. */
static elements sum_blocks(const collective *call, const int *counts, const datatype *type)
{
    elements sum = {0};
    for (int rank = 0; counts != NULL && rank < call->operation.comm->size; rank++) {
        elements block = type_times(type, counts[rank]);
        sum.count += block.count;
        sum.bytes += block.bytes;
        sum.order = shc_hash_word(sum.order, elements_code(block));
        sum.element = block.element != 0 ? block.element : sum.element;
    }
    return sum;
}

static bool is_raw(elements data)
{
    return data.element == SHC_ELEMENT_BYTE || data.element == SHC_ELEMENT_PACKED;
}

/* A rank that sends something else than it expects from itself gets a signature of its own. */
static void note_own_block(collective *call, elements sent, elements expected)
{
    if (sent.bytes != expected.bytes ||
        (elements_code(sent) != elements_code(expected) && !is_raw(sent) && !is_raw(expected))) {
        call->signature.count += sent.count - expected.count;
        call->signature.counts_hash += elements_code(sent);
        call->signature.dtype = sent.element;
    }
}

void describe_barrier(collective *call)
{
    needs_all_if(call, true);
}

/* A rank's amounts are only its neighbours' business, and are not compared. */
void describe_neighbors(collective *call)
{
    needs_all_if(call, false);
}

void describe_scatter(collective *call, int send_count, MPI_Datatype send_type, int recv_count,
                      MPI_Datatype recv_type, int root)
{
    set_data(call, is_root(call, root) ? elements_of(send_count, send_type)
                                       : elements_of(recv_count, recv_type));
    set_root(call, root, call->signature.bytes > 0);
}

void describe_gather(collective *call, int send_count, MPI_Datatype send_type, int recv_count,
                     MPI_Datatype recv_type, int root)
{
    set_data(call, is_root(call, root) ? elements_of(recv_count, recv_type)
                                       : elements_of(send_count, send_type));
    set_root(call, root, false);
    needs_all_if(call, is_root(call, root) && call->signature.bytes > 0);
}

void describe_scatterv(collective *call, const int *send_counts, MPI_Datatype send_type,
                       int recv_count, MPI_Datatype recv_type, int root)
{
    if (is_root(call, root)) {
        set_shares(call, (shares){.counts = send_counts, .type = send_type}, (shares){0});
    } else {
        set_shares(call, (shares){0}, (shares){.with_root = elements_of(recv_count, recv_type)});
    }
    set_root(call, root, call->received.with_root.bytes > 0);
}

void describe_gatherv(collective *call, int send_count, MPI_Datatype send_type,
                      const int *recv_counts, MPI_Datatype recv_type, int root)
{
    if (is_root(call, root)) {
        set_shares(call, (shares){0}, (shares){.counts = recv_counts, .type = recv_type});
        needs_all_if(call,
                     all_are_positive(call, recv_counts) && elements_of(1, recv_type).bytes > 0);
    } else {
        set_shares(call, (shares){.with_root = elements_of(send_count, send_type)}, (shares){0});
    }
    set_root(call, root, false);
}

void describe_exchange(collective *call, const void *send, int send_count, MPI_Datatype send_type,
                       int recv_count, MPI_Datatype recv_type)
{
    elements block = elements_of(recv_count, recv_type);
    set_data(call, block);
    needs_all_if(call, block.bytes > 0);
    if (send != MPI_IN_PLACE && (send_count != recv_count || send_type != recv_type)) {
        note_own_block(call, elements_of(send_count, send_type), block);
    }
}

void describe_allgatherv(collective *call, const void *send, int send_count, MPI_Datatype send_type,
                         const int *recv_counts, MPI_Datatype recv_type)
{
    datatype type = type_describe(recv_type);
    set_data(call, sum_blocks(call, recv_counts, &type));
    needs_all_if(call, all_are_positive(call, recv_counts) && type.of_one.bytes > 0);
    if (send != MPI_IN_PLACE && recv_counts != NULL) {
        note_own_block(call, elements_of(send_count, send_type),
                       type_times(&type, recv_counts[call->operation.comm->rank]));
    }
}

void describe_alltoallv(collective *call, const void *send, const int *send_counts,
                        MPI_Datatype send_type, const int *recv_counts, MPI_Datatype recv_type)
{
    shares received = {.counts = recv_counts, .type = recv_type};
    set_shares(call,
               send == MPI_IN_PLACE ? received : (shares){.counts = send_counts, .type = send_type},
               received);
    needs_all_if(call, all_are_positive(call, recv_counts) && elements_of(1, recv_type).bytes > 0);
}

void describe_alltoallw(collective *call, const void *send, const int *send_counts,
                        const MPI_Datatype *send_types, const int *recv_counts,
                        const MPI_Datatype *recv_types)
{
    shares received = {.counts = recv_counts, .types = recv_types};
    set_shares(call,
               send == MPI_IN_PLACE ? received
                                    : (shares){.counts = send_counts, .types = send_types},
               received);
}

void describe_scan(collective *call, int count, MPI_Datatype type, MPI_Op op)
{
    set_data(call, elements_of(count, type));
    call->signature.op = operator_of(op);
}

void describe_reduce(collective *call, int count, MPI_Datatype type, MPI_Op op, int root)
{
    describe_scan(call, count, type, op);
    set_root(call, root, false);
    needs_all_if(call, is_root(call, root) && call->signature.bytes > 0);
}

void describe_allreduce(collective *call, int count, MPI_Datatype type, MPI_Op op)
{
    describe_scan(call, count, type, op);
    needs_all_if(call, call->signature.bytes > 0);
}

void describe_reduce_scatter(collective *call, const int *counts, MPI_Datatype type, MPI_Op op)
{
    datatype described = type_describe(type);
    set_data(call, sum_blocks(call, counts, &described));
    call->signature.op = operator_of(op);
    needs_all_if(call, counts != NULL &&
                           type_times(&described, counts[call->operation.comm->rank]).bytes > 0);
}
