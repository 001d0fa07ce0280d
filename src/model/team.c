/* Splits a model's communicators, and lets them fail and end together. */
#include "model/team.h"

#include <stdio.h>

#include "engine/exchange.h"
#include "engine/open.h"

static shc_status follow(shc_service *service, bool *moved)
{
    shc_status status = shc_fault_status(((shc_follower *)service)->leader);
    *moved |= status != SHC_OK;
    return status;
}

static bool is_never_busy(const shc_service *service)
{
    (void)service;
    return false;
}

static shc_status split(shc_comm *parent, const char *function, const char *role, int color,
                        shc_comm **child)
{
    char name[2 * SHC_COMM_NAME_BYTES];
    snprintf(name, sizeof name, "%s/%s", parent->name, role);
    shc_config config = {.size = sizeof config, .name = name};
    SHC_TRY(shc_comm_split_within(parent, function, color, 0, &config, child));
    shc_engine_enter(parent->engine);
    shc_watch_expect_own_calls(*child);
    shc_engine_leave(parent->engine);
    return SHC_OK;
}

static shc_status split_part(shc_team *team, const char *function, const char *role, int color,
                             shc_comm **part)
{
    static const shc_service_ops ops = {.advance = follow, .is_busy = is_never_busy};
    char numbered[32];
    snprintf(numbered, sizeof numbered, "%s%d", role, color);
    /* A split can fail for one color alone. */
    SHC_TRY(
        shc_exchange_agree(team->all, function, split(team->all, function, numbered, color, part)));
    shc_follower *follower = &team->followers[part == &team->replicas];
    *follower = (shc_follower){.service.ops = &ops, .leader = team->all};
    shc_engine_enter(team->all->engine);
    shc_comm_add_service(*part, &follower->service);
    shc_engine_leave(team->all->engine);
    return SHC_OK;
}

shc_status shc_team_form(shc_team *team, shc_comm *parent, const char *function, int shard_ranks)
{
    char role[32] = "model";
    if (++parent->models > 1) {
        snprintf(role, sizeof role, "model%d", parent->models);
    }
    SHC_TRY(split(parent, function, role, 0, &team->all));
    int rank = team->all->rank;
    if (shard_ranks == team->all->ranks) {
        team->shards = team->all;
        return SHC_OK;
    }
    SHC_TRY(split_part(team, function, "replica", rank / shard_ranks, &team->shards));
    if (shard_ranks == 1) {
        team->replicas = team->all;
        return SHC_OK;
    }
    return split_part(team, function, "shard", rank % shard_ranks, &team->replicas);
}

bool shc_team_has_failed(shc_team *team)
{
    shc_comm *parts[] = {team->shards, team->replicas};
    for (size_t i = 0; i < SHC_COUNT_OF(parts); i++) {
        if (parts[i] != NULL && parts[i]->fault.status != SHC_OK) {
            shc_fault_heed(team->all);
            shc_fault_raise(team->all, shc_fault_status(parts[i]));
        }
    }
    return team->all->fault.status != SHC_OK;
}

shc_status shc_team_part(shc_team *team, const char *function)
{
    SHC_TRY(shc_exchange_barrier(team->all, function));
    shc_comm *parts[] = {team->replicas, team->shards};
    for (size_t i = 0; i < SHC_COUNT_OF(parts); i++) {
        SHC_TRY(parts[i] != NULL && parts[i] != team->all ? shc_comm_part(parts[i]) : SHC_OK);
    }
    SHC_TRY(shc_comm_part(team->all));
    team->has_parted = true;
    return SHC_OK;
}

static shc_status end(const shc_team *team, shc_comm *comm, const char *function)
{
    if (team->has_parted && comm != NULL) {
        shc_comm_leave(comm);
        return SHC_OK;
    }
    return shc_comm_end(comm, function);
}

/* The parts go first, since their followers look at `all`. It has their failures in the end. */
shc_status shc_team_end(shc_team *team, const char *function)
{
    shc_comm *parts[] = {team->replicas, team->shards};
    for (size_t i = 0; i < SHC_COUNT_OF(parts); i++) {
        shc_status status = parts[i] != team->all ? end(team, parts[i], function) : SHC_OK;
        if (status != SHC_OK) {
            shc_engine_enter(team->all->engine);
            shc_fault_heed(team->all);
            shc_fault_raise(team->all, status);
            shc_engine_leave(team->all->engine);
        }
    }
    return end(team, team->all, function);
}
