/* Chooses the steps of a mix, and makes and ends its communicators. */
#include "faults/mix.h"

#include <stdarg.h>
#include <stdio.h>

#include "support/numbers.h"

enum {
    MOST_RETRIES = 4
};

static size_t draw(mix *m, size_t limit)
{
    return number_draw(&m->random, limit);
}

void mix_note(const mix *m, const char *call)
{
    if (m->note != NULL) {
        m->note(call);
    }
}

void mix_keep_failure(mix *m, shc_status status)
{
    if (status != SHC_OK && m->status == SHC_OK) {
        m->status = status;
        snprintf(m->error, sizeof m->error, "%s", shc_last_error());
    }
}

bool mix_tries_again(mix *m, shc_status status)
{
    if (status == SHC_ERR_MEMORY && m->retries && m->retried < MOST_RETRIES) {
        m->retried++;
        return true;
    }
    mix_keep_failure(m, status);
    return false;
}

shc_status mix_complain(mix *m, const char *format, ...)
{
    if (m->complaint[0] == '\0') {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(m->complaint, sizeof m->complaint, format, arguments);
        va_end(arguments);
    }
    return SHC_ERR_INTERNAL;
}

static shc_comm *swap_comm(mix *m, mix_team *team, shc_comm *comm)
{
    pthread_mutex_lock(&m->lock);
    shc_comm *before = team->comm;
    team->comm = comm;
    pthread_mutex_unlock(&m->lock);
    return before;
}

static shc_status adopt(mix *m, mix_team *team, shc_comm *comm)
{
    m->communicators++;
    team->exists = true;
    swap_comm(m, team, comm);
    if (team->ranks == 0
            ? comm != NULL
            : shc_comm_rank(comm) != team->rank || shc_comm_size(comm) != team->ranks) {
        return mix_complain(m, "a new communicator has rank %d of %d, and not %d of %d",
                            shc_comm_rank(comm), shc_comm_size(comm), team->rank, team->ranks);
    }
    return SHC_OK;
}

static shc_status create(mix *m, mix_team *team)
{
    shc_comm *comm;
    MIX_CALL(m, m->create(m, &comm));
    team->rank = m->rank;
    for (team->ranks = 0; team->ranks < m->ranks; team->ranks++) {
        team->members[team->ranks] = team->ranks;
    }
    return adopt(m, team, comm);
}

static int color_of(uint64_t lot, int rank)
{
    uint64_t bits = number_hash(lot, (uint64_t)rank, 0) % 8;
    return bits == 0 ? SHC_NO_COLOR : (int)(bits % 2);
}

/* The keys reverse the ranks. */
static shc_status split(mix *m, mix_team *team, uint64_t lot)
{
    int color = lot == 0 ? 0 : color_of(lot, m->rank);
    shc_comm *comm;
    MIX_CALL(m, shc_comm_split(m->teams[0].comm, color, -m->rank, NULL, &comm));
    team->ranks = 0;
    for (int rank = m->ranks - 1; rank >= 0 && color != SHC_NO_COLOR; rank--) {
        team->rank = rank == m->rank ? team->ranks : team->rank;
        if (lot == 0 || color_of(lot, rank) == color) {
            team->members[team->ranks++] = rank;
        }
    }
    return adopt(m, team, comm);
}

static shc_status finish_calls(mix *m, const mix_team *team)
{
    for (mix_call *call = m->calls; call < m->calls + MIX_CALLS; call++) {
        SHC_TRY(call->team == team ? mix_call_finish(m, call, false) : SHC_OK);
    }
    return SHC_OK;
}

static shc_status destroy(mix *m, mix_team *team)
{
    team->exists = team->has_heap = false;
    team->heap = NULL;
    mix_note(m, "shc_comm_destroy");
    shc_status status = shc_comm_destroy(swap_comm(m, team, NULL));
    mix_keep_failure(m, status);
    return status;
}

static shc_status dissolve(mix *m, mix_team *team)
{
    SHC_TRY(finish_calls(m, team));
    return destroy(m, team);
}

static shc_status toggle_heap(mix *m, mix_team *team)
{
    size_t bytes = (size_t)64 << 10 << draw(m, 5);
    team->has_heap = !team->has_heap;
    if (team->comm == NULL) {
        return SHC_OK;
    }
    if (!team->has_heap) {
        SHC_TRY(finish_calls(m, team));
        MIX_CALL(m, shc_mem_free(team->comm, team->heap));
        team->heap = NULL;
        return SHC_OK;
    }
    void *memory;
    MIX_CALL(m, shc_mem_alloc(team->comm, bytes, &memory));
    team->heap = memory;
    team->heap_bytes = bytes;
    return memory != NULL && team->heap[0] == 0 && team->heap[bytes - 1] == 0
               ? SHC_OK
               : mix_complain(m, "shc_mem_alloc gave no zeroed memory");
}

static mix_team *draw_team(mix *m)
{
    mix_team *team = &m->teams[draw(m, MIX_TEAMS)];
    return team->exists ? team : &m->teams[0];
}

static shc_status upheave(mix *m)
{
    mix_team *team = &m->teams[1 + draw(m, MIX_TEAMS - 1)];
    switch (draw(m, 5)) {
    case 0:
        return team->exists ? dissolve(m, team) : create(m, team);
    case 1:
        return team->exists ? dissolve(m, team) : split(m, team, draw(m, 1000));
    case 2:
        return m->model != NULL ? mix_model_end(m) : mix_model_start(m);
    default:
        return toggle_heap(m, draw_team(m));
    }
}

shc_status mix_open(mix *m)
{
    m->random = m->seed;
    for (mix_call *call = m->calls; call < m->calls + MIX_CALLS; call++) {
        SHC_TRY(mix_call_open(m, call));
    }
    return SHC_OK;
}

shc_status mix_begin(mix *m)
{
    return create(m, &m->teams[0]);
}

shc_status mix_step(mix *m)
{
    m->steps++;
    if (draw(m, m->upheaval_odds) == 0) {
        return upheave(m);
    }
    if (m->model != NULL && draw(m, m->upheaval_odds) == 0) {
        return mix_model_train(m);
    }
    mix_call *call = &m->calls[draw(m, MIX_CALLS)];
    SHC_TRY(mix_call_finish(m, call, draw(m, 4) == 0));
    mix_team *team = draw_team(m);
    int kind = (int)draw(m, MIX_KINDS);
    return mix_call_start(m, call, team, kind, draw(m, 2) == 0);
}

shc_status mix_tour(mix *m)
{
    SHC_TRY(toggle_heap(m, &m->teams[0]));
    for (int kind = 0; kind < MIX_KINDS; kind++) {
        m->steps++;
        SHC_TRY(mix_call_start(m, m->calls, &m->teams[0], kind, true));
    }
    SHC_TRY(toggle_heap(m, &m->teams[0]));
    SHC_TRY(split(m, &m->teams[1], 0));
    SHC_TRY(create(m, &m->teams[2]));
    SHC_TRY(mix_model_start(m));
    return mix_model_train(m);
}

shc_status mix_vote(mix *m, bool *goes_on)
{
    int32_t votes[2] = {*goes_on, 1};
    int32_t sums[2] = {0};
    MIX_CALL(m, shc_all_reduce(votes, sums, 2, SHC_I32, SHC_SUM, m->teams[0].comm, NULL));
    *goes_on = sums[0] > 0;
    return sums[1] == m->ranks ? SHC_OK : mix_complain(m, "a vote counted %d ranks", sums[1]);
}

shc_status mix_clear(mix *m)
{
    SHC_TRY(finish_calls(m, &m->teams[0]));
    SHC_TRY(mix_model_end(m));
    for (int i = MIX_TEAMS - 1; i > 0; i--) {
        SHC_TRY(dissolve(m, &m->teams[i]));
    }
    return m->teams[0].has_heap ? toggle_heap(m, &m->teams[0]) : SHC_OK;
}

bool mix_abort(mix *m, size_t which, const char *reason)
{
    pthread_mutex_lock(&m->lock);
    shc_status status = SHC_ERR_STATE;
    if (which == MIX_TEAMS && m->committed != NULL) {
        status = shc_model_abort(m->committed, reason);
    } else if (which < MIX_TEAMS && m->teams[which].comm != NULL) {
        status = shc_comm_abort(m->teams[which].comm, reason);
    }
    pthread_mutex_unlock(&m->lock);
    return status == SHC_OK;
}

/* As a program does that cleans up after an error. What fails here is in `m->status`. */
shc_status mix_end(mix *m, shc_status status)
{
    m->retries = false;
    for (size_t which = 0; m->aborts && m->status != SHC_OK && which <= MIX_TEAMS; which++) {
        mix_abort(m, which, m->error);
    }
    for (mix_call *call = m->calls; call < m->calls + MIX_CALLS; call++) {
        (void)mix_call_finish(m, call, false);
    }
    if (m->status != SHC_OK && m->linger != NULL) {
        m->linger();
    }
    for (mix_call *call = m->calls; call < m->calls + MIX_CALLS; call++) {
        mix_call_check_seal(m, call);
    }
    (void)mix_model_end(m);
    for (int i = MIX_TEAMS - 1; i >= 0; i--) {
        (void)destroy(m, &m->teams[i]);
    }
    return m->status != SHC_OK ? m->status : status;
}

void mix_free(mix *m)
{
    for (mix_call *call = m->calls; call < m->calls + MIX_CALLS; call++) {
        mix_call_check_seal(m, call);
        mix_call_close(call);
    }
}
