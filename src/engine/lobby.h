/* A creation's part in the diagnostics. If the rank has a watchdog from another communicator, and
 * knows who else is to come, its wait is recorded like any other. Otherwise nobody can be asked,
 * and it warns by itself. */
#ifndef SHC_ENGINE_LOBBY_H
#define SHC_ENGINE_LOBBY_H

#include "engine/engine.h"
#include "engine/timer.h"

/* It starts as zeros. The engine's lock guards it while it is open. */
typedef struct shc_lobby {
    const shc_comm *comm; /* of which only what it is configured with is read */
    pthread_t thread;
    uint64_t spared; /* how many faults the job had before its time */
    shc_timer timer;
    shc_comm_entry unrecorded;
    uint64_t call_number;
    uint64_t site;
    int32_t thread_id;
    int rounds; /* that it has begun */
    bool is_waiting;
    bool has_warned;
    struct shc_lobby *next;
} shc_lobby;

/* `members` are its ranks in the job, ascending, or NULL. */
void shc_lobby_open(shc_lobby *lobby, const shc_comm *comm, const int *members);

/* These two go round each all-gather, and do nothing unless it is open. If one has timed out, the
 * result is the job's verdict on that, provided there is one. */
void shc_lobby_begin_round(shc_lobby *lobby);
shc_status shc_lobby_end_round(shc_lobby *lobby, shc_status gathered);

void shc_lobby_close(shc_lobby *lobby);

/* ---- With the engine's lock held ---- */

/* Called every so often. */
void shc_lobbies_look(shc_engine *engine, uint64_t now_ns);

/* The fault that the job has had since this thread came to its lobby, or SHC_OK. */
shc_status shc_lobbies_status(shc_engine *engine);

#endif
