/* A model's communicators. Consecutive ranks share one replica, and each of its shards is held by
 * one rank of every replica. */
#ifndef SHC_MODEL_TEAM_H
#define SHC_MODEL_TEAM_H

#include "engine/comm.h"

/* Fails a part of the team once the whole has failed. An abort would not, by itself. */
typedef struct shc_follower {
    shc_service service;
    const shc_comm *leader;
} shc_follower;

/* Either of the parts may be `all` itself. */
typedef struct shc_team {
    shc_comm *all;
    shc_comm *shards;   /* the ranks of this replica */
    shc_comm *replicas; /* the ranks with this shard; NULL if there is one replica */
    shc_follower followers[2];
    bool has_parted;
} shc_team;

/* Collective over `parent`, as part of `function`. `team` starts as zeros, stays in place, and is
 * to be ended even if this fails. */
shc_status shc_team_form(shc_team *team, shc_comm *parent, const char *function, int shard_ranks);

/* If any of it has failed, fails `all` too and returns true. The engine's lock is held. */
bool shc_team_has_failed(shc_team *team);

/* Collective. Afterwards no rank needs anything more of another. */
shc_status shc_team_part(shc_team *team, const char *function);

/* Collective, unless it has parted. */
shc_status shc_team_end(shc_team *team, const char *function);

#endif
