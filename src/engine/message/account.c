/* A message's part in the diagnostics: its call, its place in the flows, and its waits. */
#include <stdio.h>

#include "diag/recorder/flows.h"
#include "engine/message/parts.h"

static unsigned bin_of(const shc_request *request)
{
    return shc_flow_bin(request->comm->watch.timer.entry->facts.id, request->message.tag);
}

static shc_flow *flow_of(const shc_request *request)
{
    return shc_record_flow(request->comm->engine->recorder->record, request->message.call.root);
}

void shc_account_begin(shc_request *request)
{
    const shc_comm *comm = request->comm;
    shc_recorder *recorder = comm->engine->recorder;
    const shc_signature *call = &request->message.call;
    request->site = shc_recorder_site(recorder);
    request->number = shc_recorder_log(recorder, comm->watch.timer.entry->facts.id, call,
                                       shc_signature_digest(call), request->site, false);
    shc_flow *flow = flow_of(request);
    (shc_message_sends(request) ? flow->sent : flow->expected)[bin_of(request)]++;
}

/* The flows outlive a communicator that has been aborted, so what failed is taken out of them. A
 * send that was under way stays, since its receive may have ended well. */
void shc_account_end(const shc_request *request, shc_status status)
{
    const shc_comm *comm = request->comm;
    if (status == SHC_OK) {
        shc_recorder_end_logged(comm->engine->recorder, request->number);
    } else if (status != SHC_ERR_ABORTED) {
        return; /* the job has failed, and they stay to say why */
    }
    shc_flow *flow = flow_of(request);
    unsigned bin = bin_of(request);
    if (shc_message_sends(request)) {
        flow->sent[bin] -= request->message.stage != SHC_STAGE_SENDING;
    } else {
        flow->received[bin] += status == SHC_OK;
        flow->expected[bin]--;
    }
}

static bool holds_up_a_thread(const shc_request *request)
{
    return request->has_waiter || shc_message_must_vacate(request);
}

static bool is_any(const shc_request *request)
{
    (void)request;
    return true;
}

/* The message that the program waits for. If it waits for nothing, a collective says more. */
static const shc_request *find_stalled(const shc_office *office)
{
    const shc_comm *comm = office->comm;
    const shc_request *tested = comm->watch.tested;
    const shc_request *found = shc_office_find_pending(office, holds_up_a_thread);
    if (found == NULL && tested != NULL && tested->message.partner != NULL && !tested->done) {
        found = tested;
    }
    return found == NULL && comm->queue.oldest == NULL ? shc_office_find_pending(office, is_any)
                                                       : found;
}

static void name_activity(const shc_signature *call, shc_stall *stall)
{
    char data[SHC_SIGNATURE_TEXT_BYTES];
    char text[2 * SHC_SIGNATURE_TEXT_BYTES];
    bool has_label = call->label[0] != '\0';
    shc_signature_describe_data(call, data);
    snprintf(text, sizeof text, "the %s%s%s%s of %s", shc_call_name(call->kind),
             has_label ? " \"" : "", call->label, has_label ? "\"" : "", data);
    shc_copy_text(stall->activity, sizeof stall->activity, text);
}

bool shc_account_describe(const shc_service *service, shc_stall *stall, int *awaited)
{
    const shc_request *request = find_stalled((const shc_office *)service);
    if (request == NULL) {
        return false;
    }
    const shc_signature *call = &request->message.call;
    stall->call = shc_watch_call(request, call);
    name_activity(call, stall);
    if (request->gate.is_open || !request->comm->gpu.polls_program) {
        stall->manner = SHC_WAITS_FOR_ANY_WANT;
        stall->want_count = 1;
        stall->wants[0] = (shc_want){.peer = call->root,
                                     .bins = 1U << bin_of(request),
                                     .is_send = shc_message_sends(request)};
        *awaited = request->message.partner->rank;
    }
    return true;
}

shc_signature shc_account_other_side(const shc_comm *comm, const shc_slip *slip)
{
    return (shc_signature){.kind = slip->kind == SHC_SLIP_OFFER ? SHC_CALL_SEND : SHC_CALL_RECEIVE,
                           .count = slip->count,
                           .counts_hash = (uint64_t)slip->tag,
                           .root = comm->engine->job_rank,
                           .dtype = (uint8_t)slip->dtype,
                           .output_dtype = (uint8_t)slip->dtype,
                           .scale = 1};
}

bool shc_account_dispute(const shc_request *request, const shc_slip *theirs)
{
    shc_comm *comm = request->comm;
    int sender = shc_message_sends(request) ? comm->rank : theirs->rank;
    shc_signature other = shc_account_other_side(comm, theirs);
    char subject[SHC_SIGNATURE_TEXT_BYTES];
    snprintf(subject, sizeof subject, "a message on \"%s\"", comm->name);
    return shc_dispute_open(comm, subject, shc_hash_word(theirs->offer, (uint64_t)sender),
                            &request->message.call, request->site, &other);
}
