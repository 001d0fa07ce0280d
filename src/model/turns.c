/* The caller's side fills turns; the service votes on them and reduces them in the background. */
#include "model/turns.h"

#include <stdlib.h>

#include "base/clock.h"
#include "engine/progress.h"

/* The lowest ballot wins. */
#define ABSENT_BEFORE(turn) (2 * (turn))
#define PRESENT_IN(turn) (2 * (turn) + 1)
#define FINISHED INT64_MAX

/* Times the number of buckets, the turns from the start of one pass to the next. */
#define CYCLES_PER_PASS (INT64_C(1) << 20)

static shc_turn *held_turn(shc_turns *turns, uint64_t index)
{
    return &turns->held[index % SHC_HELD_TURNS];
}

static int bucket_of(const shc_turns *turns, int64_t number)
{
    return (int)(number % turns->layout->bucket_count);
}

/* ---- The service ---- */

static int64_t own_ballot(shc_turns *turns)
{
    if (turns->launched < turns->closed) {
        return PRESENT_IN(held_turn(turns, turns->launched)->number);
    }
    return turns->finishing ? FINISHED : ABSENT_BEFORE(turns->next_pass);
}

static shc_status post_vote(shc_turns *turns)
{
    turns->ballot = own_ballot(turns);
    shc_options options = {.size = sizeof options, .label = "the vote on the next gradient bucket"};
    shc_call call = {.kind = SHC_CALL_ALL_REDUCE,
                     .buffer = {&turns->ballot, &turns->ballot, 1},
                     .dtype = SHC_I64,
                     .op = SHC_MIN,
                     .options = &options,
                     .is_internal = true,
                     .site = turns->site};
    return shc_request_post(turns->comm, &call, &turns->vote);
}

static shc_status count_votes(shc_turns *turns)
{
    SHC_TRY(shc_request_finish(&turns->vote));
    int64_t number = turns->ballot / 2;
    if (number >= turns->next_pass) {
        turns->next_pass = 0;
    }
    if (turns->ballot == FINISHED) {
        turns->finishing = false;
        return SHC_OK;
    }
    if (turns->ballot == ABSENT_BEFORE(number)) {
        return SHC_OK;
    }
    bool is_present = own_ballot(turns) == turns->ballot;
    const shc_turn *turn = is_present ? held_turn(turns, turns->launched++) : &(shc_turn){0};
    return shc_reducer_start(turns->reducer, bucket_of(turns, number), turn->blocks, turn->written,
                             turns->site);
}

static bool owes_answers(const shc_turns *turns)
{
    return turns->finishing || turns->next_pass > 0;
}

/* The next vote overlaps a reduction, but follows its last call, so that all post in one order. */
static shc_status advance(shc_service *service, bool *moved)
{
    shc_turns *turns = (shc_turns *)service;
    SHC_TRY(shc_reducer_advance(turns->reducer, moved));
    if (turns->reducer->bucket < 0) {
        turns->retired = turns->launched;
        if (turns->vote != NULL && turns->vote->done) {
            *moved = true;
            SHC_TRY(count_votes(turns));
        }
    }
    if (turns->vote == NULL && !turns->reducer->has_calls_to_post &&
        (turns->launched < turns->closed || owes_answers(turns))) {
        *moved = true;
        return post_vote(turns);
    }
    return SHC_OK;
}

/* The diagnostics must find a wait on the communicator that holds it up, and on no other. */
static shc_comm *awaited_comm(const shc_turns *turns)
{
    shc_comm *comm = shc_reducer_awaited(turns->reducer);
    return comm != NULL ? comm : turns->comm;
}

static bool is_busy(const shc_service *service)
{
    const shc_turns *turns = (const shc_turns *)service;
    return (turns->retired < turns->closed || owes_answers(turns)) &&
           awaited_comm(turns) == turns->comm;
}

/* ---- The caller's side ---- */

static void empty_oldest(shc_turns *turns)
{
    shc_turn *turn = held_turn(turns, turns->emptied++);
    const shc_bucket *bucket = &turns->layout->buckets[bucket_of(turns, turn->number)];
    turn->members = 0;
    for (int seat = 0; seat < bucket->end_group - bucket->first_group; seat++) {
        turn->has[seat] = false;
        shc_pool_give(&turn->blocks[seat]);
    }
}

static bool is_full(const shc_turns *turns)
{
    return turns->closed - turns->emptied == (turns->overlaps ? SHC_HELD_TURNS : 1);
}

static bool oldest_is_retired(const shc_turns *turns)
{
    return turns->emptied < turns->retired;
}

typedef struct goal {
    const shc_turns *turns;
    bool (*is_reached)(const shc_turns *turns);
} goal;

static bool has_news(const shc_comm *comm, const void *argument)
{
    const goal *g = argument;
    return g->is_reached(g->turns) || awaited_comm(g->turns) != comm;
}

static shc_status await(shc_turns *turns, bool (*is_reached)(const shc_turns *turns))
{
    shc_status status = shc_fault_status(turns->comm);
    while (status == SHC_OK && !is_reached(turns)) {
        uint64_t start_ns = shc_now_ns();
        status = shc_progress_until(awaited_comm(turns), has_news, &(goal){turns, is_reached});
        turns->reducer->counters->reduce_wait_ns += shc_now_ns() - start_ns;
    }
    return status;
}

shc_status shc_turns_make_room(shc_turns *turns)
{
    if (is_full(turns)) {
        SHC_TRY(await(turns, oldest_is_retired));
        empty_oldest(turns);
    }
    return shc_fault_status(turns->comm);
}

/* The turn that is being filled, or NULL. */
static shc_turn *open_turn(shc_turns *turns)
{
    shc_turn *turn = held_turn(turns, turns->closed);
    return !is_full(turns) && turn->members > 0 ? turn : NULL;
}

shc_status shc_turns_submit(shc_turns *turns, int group, const shc_device *writer,
                            shc_block **block)
{
    int bucket_count = turns->layout->bucket_count;
    int index = turns->layout->groups[group].bucket;
    const shc_bucket *bucket = &turns->layout->buckets[index];
    int seat = group - bucket->first_group;
    const shc_turn *open = open_turn(turns);
    turns->site = shc_recorder_site(turns->comm->engine->recorder);
    turns->closed += open != NULL && (bucket_of(turns, open->number) != index || open->has[seat]);
    SHC_TRY(shc_turns_make_room(turns));

    shc_turn *turn = held_turn(turns, turns->closed);
    shc_status marked =
        writer->stream != NULL ? shc_stream_mark(writer->stream, &turn->written) : SHC_OK;
    if (marked != SHC_OK) {
        return shc_fault_drop_out(turns->comm, marked);
    }
    if (turn->members == 0) {
        turn->number = turns->next_number +
                       (index - bucket_of(turns, turns->next_number) + bucket_count) % bucket_count;
        turns->next_number = turn->number + 1;
    }
    turn->has[seat] = true;
    turn->blocks[seat] = *block;
    *block = NULL;
    turns->closed += ++turn->members == bucket->members;
    return turns->overlaps ? SHC_OK : shc_turns_make_room(turns);
}

void shc_turns_end_pass(shc_turns *turns)
{
    int64_t pass_turns = CYCLES_PER_PASS * (int64_t)shc_max((size_t)turns->layout->bucket_count, 1);
    turns->closed += open_turn(turns) != NULL;
    turns->next_pass = turns->next_number = (turns->next_number / pass_turns + 1) * pass_turns;
    turns->site = shc_recorder_site(turns->comm->engine->recorder);
}

static bool has_finished(const shc_turns *turns)
{
    return !turns->finishing;
}

shc_status shc_turns_finish(shc_turns *turns)
{
    turns->closed += open_turn(turns) != NULL;
    turns->finishing = true;
    turns->site = shc_recorder_site(turns->comm->engine->recorder);
    SHC_TRY(await(turns, has_finished));
    turns->next_number = 0;
    while (turns->emptied < turns->closed) {
        empty_oldest(turns);
    }
    return SHC_OK;
}

shc_status shc_turns_start(shc_turns *turns, shc_reducer *reducer)
{
    static const shc_service_ops ops = {.advance = advance, .is_busy = is_busy};
    const shc_team *team = reducer->team;
    /* Where the window is on another communicator, this one must listen for an abort itself. */
    *turns = (shc_turns){
        .service = {.ops = &ops, .listens = team->shards != team->all && team->all->spans_hosts},
        .comm = team->all,
        .reducer = reducer,
        .layout = reducer->layout,
        .overlaps = reducer->declaration->config.overlaps != 0};
    int groups = reducer->declaration->group_count;
    for (shc_turn *turn = turns->held; turn < turns->held + SHC_HELD_TURNS; turn++) {
        turn->has = calloc((size_t)groups + 1, sizeof *turn->has);
        turn->blocks = calloc((size_t)groups + 1, sizeof *turn->blocks);
        if (turn->has == NULL || turn->blocks == NULL) {
            return shc_fail(SHC_ERR_MEMORY, "out of memory for the buckets of %d groups", groups);
        }
    }
    shc_engine_enter(turns->comm->engine);
    shc_comm_add_service(turns->comm, &turns->service);
    shc_engine_leave(turns->comm->engine);
    return SHC_OK;
}

void shc_turns_free(shc_turns *turns)
{
    for (int i = 0; i < SHC_HELD_TURNS; i++) {
        free(turns->held[i].has);
        free(turns->held[i].blocks);
        shc_mark_free(turns->held[i].written);
    }
}
