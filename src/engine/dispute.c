/* Shows a dispute in the rank's record, until the verdict comes. */
#include "engine/dispute.h"

#include "engine/comm.h"

/* A survey may have come too early for the other side. */
#define ALERT_GAP_NS (500 * SHC_MILLISECOND)

static void record(shc_comm *comm, shc_dispute *dispute, uint64_t key, uint64_t site)
{
    shc_recorder *recorder = comm->engine->recorder;
    int rank = comm->engine->job_rank;
    int peer = dispute->own.root;
    int pair[] = {rank < peer ? rank : peer, rank < peer ? peer : rank};
    uint64_t id = shc_hash_word(comm->watch.timer.entry->facts.id, key);
    shc_comm_facts facts = {.id = shc_hash_word(id, (uint64_t)pair[0] << 32 | (uint64_t)pair[1]),
                            .flags = SHC_COMM_DISPUTE};
    shc_copy_text(facts.name, sizeof facts.name, dispute->subject);
    shc_facts_set_members(&facts, pair, 2);
    dispute->entry = shc_recorder_add_comm(recorder, &facts);
    if (dispute->entry != NULL) {
        (void)shc_recorder_post(recorder, dispute->entry, &dispute->own,
                                shc_signature_digest(&dispute->own), site, true);
    }
}

bool shc_dispute_open(shc_comm *comm, const char *subject, uint64_t key, const shc_signature *own,
                      uint64_t site, const shc_signature *theirs)
{
    shc_dispute *dispute = &comm->watch.disputes[own->kind == SHC_CALL_SEND];
    if (dispute->opened_ns != 0) {
        return false;
    }
    *dispute = (shc_dispute){.opened_ns = shc_now_ns(), .own = *own, .theirs = *theirs};
    dispute->own.sequence = 1;
    dispute->own.past = 0;
    shc_copy_text(dispute->subject, sizeof dispute->subject, subject);
    record(comm, dispute, key, site);
    return true;
}

static shc_status look(shc_comm *comm, shc_dispute *dispute, uint64_t now_ns)
{
    if (now_ns >= dispute->next_alert_ns) {
        shc_watchdog_alert(comm->engine->watchdog, now_ns);
        dispute->next_alert_ns = now_ns + ALERT_GAP_NS;
    }
    if (dispute->entry != NULL && now_ns < dispute->opened_ns + SHC_VERDICT_PATIENCE_NS) {
        return SHC_OK;
    }
    char ours[SHC_SIGNATURE_TEXT_BYTES];
    char theirs[SHC_SIGNATURE_TEXT_BYTES];
    shc_signature_describe(&dispute->own, ours);
    shc_signature_describe(&dispute->theirs, theirs);
    return shc_fail(SHC_ERR_MISMATCH,
                    "mismatch: rank %d disagrees with rank %d about %s: %s against %s",
                    comm->engine->job_rank, dispute->own.root, dispute->subject, ours, theirs);
}

shc_status shc_disputes_look(shc_comm *comm, uint64_t now_ns)
{
    for (size_t i = 0; i < SHC_COUNT_OF(comm->watch.disputes); i++) {
        shc_dispute *dispute = &comm->watch.disputes[i];
        SHC_TRY(dispute->opened_ns != 0 ? look(comm, dispute, now_ns) : SHC_OK);
    }
    return SHC_OK;
}

void shc_disputes_close(shc_comm *comm)
{
    for (size_t i = 0; i < SHC_COUNT_OF(comm->watch.disputes); i++) {
        shc_dispute *dispute = &comm->watch.disputes[i];
        if (dispute->entry != NULL) {
            shc_recorder_fail_comm(dispute->entry);
            shc_recorder_remove_comm(comm->engine->recorder, dispute->entry);
            dispute->entry = NULL;
        }
    }
}
