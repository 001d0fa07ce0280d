/* Writes the fuzzers' first inputs into records/, messages/ and link/, which must exist in the
 * working directory. There is a job for each verdict. */
#include "diag/fuzz/feed.h"
#include "diag/fuzz/patch.h"
#include "diag/watchdog/link.h"
#include "diag/watchdog/siphash.h"

enum {
    WORLD, /* places in a record */
    PAIR,
    CULPRIT = 2
};

static shc_record records[EXAMPLE_RANKS];
static shc_record *const culprit = &records[CULPRIT];
static patch_plan plan;

/* ---- Jobs. In the example, all ranks wait in the same call. ---- */

static void overdue(void)
{
    for (int rank = 0; rank < EXAMPLE_RANKS; rank++) {
        shc_stall *stall = &records[rank].comms[WORLD].stall;
        stall->stalled_ns = stall->waited_ns = 70 * SHC_SECOND;
    }
}

static void mismatch(void)
{
    shc_call_entry *call = &culprit->calls[EXAMPLE_CALLS];
    shc_comm_entry *world = &culprit->comms[WORLD];
    world->stall.stranger = call->signature;
    world->stall.stranger_rank = 0;
    call->signature.count++;
    world->tally.digest = call->digest = shc_signature_digest(&call->signature);
    world->stall.call = *call;
}

static void straggler(void)
{
    overdue();
    shc_comm_entry *world = &culprit->comms[WORLD];
    world->tally.posted--;
    world->tally.digest = world->stall.call.signature.past;
    world->stall.epoch = 0;
    culprit->calls[EXAMPLE_CALLS].comm = 0; /* a patch cannot unseal it */
}

static void deadlock(void)
{
    straggler();
    shc_comm_entry *pair = &culprit->comms[PAIR];
    shc_call_entry *call = &culprit->calls[EXAMPLE_CALLS];
    call->comm = pair->facts.id;
    call->signature = example_next(pair);
    pair->tally.digest = call->digest = shc_signature_digest(&call->signature);
    pair->stall = records[0].comms[WORLD].stall;
    pair->stall.call = *call;
    pair->stall.needs = ++pair->tally.posted;
    pair->stall.awaited = 0;
}

static void suspected_deadlock(void)
{
    deadlock();
    culprit->comms[PAIR].facts.flags = SHC_COMM_THREADED;
}

static void finalized(void)
{
    straggler();
    culprit->presence.life = SHC_LIFE_FINALIZED;
}

static void death(void)
{
    example_fail(&records[0]);
    plan.processes[3] = SHC_PROCESS_GONE;
}

static void irregular(void)
{
    straggler();
    plan.is_missing = 1 << 1;
    for (int rank = 0; rank < EXAMPLE_RANKS; rank++) {
        records[rank].comms[WORLD].facts.run_count = 0;
    }
}

/* ---- Inputs ---- */

static void save(const char *folder, shc_bytes *input)
{
    static int count;
    char path[64];
    snprintf(path, sizeof path, "%s/seed-%03d", folder, count++);
    FILE *file = fopen(path, "w");
    DEMAND(file != NULL && fwrite(input->data, input->size, 1, file) == 1 && fclose(file) == 0);
    free(input->data);
    *input = (shc_bytes){0};
}

static void save_stream(bool we_call, shc_message_kind kind, const shc_bytes *message)
{
    const uint64_t nonce = 7;
    uint64_t words[] = {SHC_LINK_MAGIC, nonce,
                        shc_siphash(FEED_SECRET,
                                    we_call ? (uint64_t[]){'S', FEED_NONCE, nonce}
                                            : (uint64_t[]){'C', nonce, FEED_NONCE},
                                    3),
                        kind | (uint64_t)message->size << 32};
    shc_bytes input = {0};
    shc_bytes_add(&input, &(uint8_t){100 + we_call}, 1);
    shc_bytes_add(&input, words + we_call, sizeof words - we_call * sizeof *words);
    shc_bytes_add(&input, message->data, message->size);
    save("link", &input);
}

/* The last rank comes from that source, and the rest answer for themselves. */
static void save_states(shc_survey *survey, shc_source last)
{
    shc_bytes message = {0};
    for (size_t i = 0; i < survey->count; i++) {
        shc_state state = survey->states[i];
        state.head.source = i + 1 == survey->count ? last : SHC_SOURCE_ITSELF;
        state.stacks->state = i % SHC_THREAD_END;
        if (!shc_state_is_known(&state)) {
            state = (shc_state){.head = {.source = last,
                                         .identity = state.head.identity,
                                         .tried_from = "node0",
                                         .tried_at = "192.0.2.2:40211"}};
        }
        shc_wire_put_state(&message, &state);
    }
    save("messages", &message);
}

static void save_job(void (*go_wrong)(void))
{
    plan = (patch_plan){.depth = EXAMPLE_CALLS};
    for (int rank = 0; rank < EXAMPLE_RANKS; rank++) {
        example_record(rank, &records[rank]);
        plan.processes[rank] = SHC_PROCESS_ALIVE;
    }
    go_wrong();
    shc_bytes input = {0};
    shc_bytes_add(&input, &plan, sizeof plan);
    for (int rank = 0; rank < EXAMPLE_RANKS; rank++) {
        patch_describe(&input, rank, &records[rank]);
    }
    shc_survey survey = {0};
    patch_parse((const uint8_t *)input.data, input.size, &survey);
    DEMAND(survey.count + (plan.is_missing != 0) == EXAMPLE_RANKS);
    save("records", &input);
    for (shc_source last = 0; last < SHC_SOURCE_END; last++) {
        save_states(&survey, last);
    }
    shc_survey_free(&survey);
}

static void save_calls(void)
{
    shc_contact contacts[] = {
        {.rank = 0, .local_port = 1, .host_name = "node0"},
        {.rank = 1, .network = 1, .port = 2, .address_count = 2, .addresses = {shc_loopback()}}};
    shc_order order = {
        .kind = SHC_ORDER_NOTICE,
        .depth = 16,
        .budget_ns = SHC_SECOND,
        .notice = {SHC_VERDICT_DEAD_RANK, SHC_ERR_PEER, 1, {.count = 1}, "dead_rank"}};
    shc_bytes message = {0};
    shc_wire_put_contacts(&message, contacts, SHC_COUNT_OF(contacts));
    save_stream(true, SHC_MESSAGE_ANSWER, &message);
    save("messages", &message);
    shc_wire_put_visit(&message, &order, contacts, SHC_COUNT_OF(contacts));
    save_stream(false, SHC_MESSAGE_VISIT, &message);
    save("messages", &message);
    shc_wire_put_state(&message, &(shc_state){.head.presence.life = SHC_LIFE_EXITED});
    save_stream(false, SHC_MESSAGE_FAREWELL, &message);
    save("messages", &message);
}

int main(void)
{
    static void (*const jobs[])(void) = {overdue,   mismatch, straggler, deadlock,
                                         finalized, death,    irregular, suspected_deadlock};
    for (size_t i = 0; i < SHC_COUNT_OF(jobs); i++) {
        save_job(jobs[i]);
    }
    save_calls();
    return 0;
}
