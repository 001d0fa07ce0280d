/* Ends a communicator's messages. Once all ranks have come here, none will post another. So when
 * every offer has been read, what has no match never will. */
#include "engine/exchange.h"
#include "engine/message/parts.h"
#include "engine/progress.h"

/* Sums over all ranks. */
typedef struct balance {
    int64_t pending;
    int64_t unread_offers;
} balance;

static shc_status find_balance(shc_comm *comm, const char *function, balance *sums)
{
    shc_engine_enter(comm->engine);
    const shc_office *office = comm->office;
    *sums = office != NULL ? (balance){office->pending, office->sends_posted - office->offers_read}
                           : (balance){0};
    shc_engine_leave(comm->engine);
    return shc_exchange_reduce(comm, function, sums, 2, SHC_I64, SHC_SUM);
}

/* A host-mate's slips are read only once it is a partner. */
static shc_status listen_to_all(shc_comm *comm)
{
    SHC_TRY(shc_office_open(comm));
    comm->office->is_concluding = true;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        shc_partner *partner;
        SHC_TRY(mate != comm->shm.self ? shc_office_find_partner(
                                             comm->office, shc_comm_mate_rank(comm, mate), &partner)
                                       : SHC_OK);
    }
    return SHC_OK;
}

static bool has_offered_all(const shc_comm *comm, const void *unused)
{
    (void)unused;
    const shc_partner *partner = TAILQ_FIRST(&comm->office->partners);
    while (partner != NULL && shc_partner_first(partner, SHC_STAGE_UNOFFERED) == NULL) {
        partner = TAILQ_NEXT(partner, link);
    }
    return partner == NULL;
}

static bool has_ended_all(const shc_comm *comm, const void *unused)
{
    (void)unused;
    return comm->office->pending == 0;
}

static shc_status await(shc_comm *comm, shc_condition condition)
{
    shc_engine_enter(comm->engine);
    shc_status status = listen_to_all(comm);
    status = status == SHC_OK ? shc_progress_until(comm, condition, NULL)
                              : shc_fault_drop_out(comm, status);
    shc_engine_leave(comm->engine);
    return status;
}

static shc_status check_partner(const shc_comm *comm, const shc_partner *partner)
{
    char data[SHC_SIGNATURE_TEXT_BYTES];
    const shc_request *receive = shc_partner_first(partner, SHC_STAGE_UNMATCHED);
    if (partner->offer_count > 0) {
        shc_signature send = shc_account_other_side(comm, partner->offers);
        shc_signature_describe_data(&send, data);
        return shc_fail(SHC_ERR_MISMATCH,
                        "\"%s\" ends, but no receive has matched rank %d's send of %s", comm->name,
                        comm->job_ranks[partner->rank], data);
    }
    if (receive != NULL) {
        shc_signature_describe_data(&receive->message.call, data);
        return shc_fail(SHC_ERR_MISMATCH,
                        "\"%s\" ends, but no send has matched rank %d's receive of %s", comm->name,
                        comm->engine->job_rank, data);
    }
    return SHC_OK;
}

static shc_status check_matched(shc_comm *comm)
{
    shc_status status = SHC_OK;
    shc_engine_enter(comm->engine);
    for (const shc_partner *partner = comm->office != NULL ? TAILQ_FIRST(&comm->office->partners)
                                                           : NULL;
         partner != NULL && status == SHC_OK; partner = TAILQ_NEXT(partner, link)) {
        status = check_partner(comm, partner);
    }
    shc_engine_leave(comm->engine);
    return status;
}

shc_status shc_messages_conclude(shc_comm *comm, const char *function)
{
    balance sums;
    SHC_TRY(find_balance(comm, function, &sums));
    while (sums.pending > 0) {
        SHC_TRY(sums.unread_offers == 0 ? shc_exchange_agree(comm, function, check_matched(comm))
                                        : SHC_OK);
        SHC_TRY(await(comm, sums.unread_offers == 0 ? has_ended_all : has_offered_all));
        SHC_TRY(find_balance(comm, function, &sums));
    }
    return SHC_OK;
}
