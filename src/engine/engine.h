/* An engine: what all the communicators of one rank share. That is one lock, one bell, one
 * background thread and one watchdog. A process has one engine, unless its threads are ranks of
 * their own. */
#ifndef SHC_ENGINE_ENGINE_H
#define SHC_ENGINE_ENGINE_H

#include <pthread.h>

#include "diag/watchdog/watchdog.h"
#include "memory/segment.h"
#include "memory/stager.h"
#include "topo/machine.h"
#include "transport/bell.h"

/* The devices of a UCX network. Ranks meet only on networks of the same choice. */
typedef enum shc_nic_choice {
    SHC_NIC_NEAREST,
    SHC_NIC_ANY,
    SHC_NIC_CHOICES
} shc_nic_choice;

typedef struct shc_engine {
    uint64_t job_id;
    int job_rank;
    int users; /* guarded by the list of engines */
    unsigned fork_generation;
    struct shc_engine *next;

    shc_segment *bell_segment;
    shc_bell *bell;
    pthread_t thread;

    _Atomic int newcomers; /* threads that wait to get into a call. It publishes nothing. */

    _Atomic(const shc_sentence *) sentence; /* the watchdog's latest, or NULL */

    pthread_mutex_t lock; /* guards all below, and the state of every communicator */
    pthread_cond_t work;  /* for the background thread, which has some or is to stop */
    int callers;          /* threads that have got in, asleep or not */
    bool stopping;
    bool crowded; /* the machine has more ranks than CPUs, so spinning holds others up */
    shc_stager stager;
    shc_comm *comms;
    struct shc_lobby *lobbies;
    uint64_t passes;
    struct shc_network *ucx[SHC_NIC_CHOICES]; /* while any communicator uses them */
    bool has_needed_any_nic;

    shc_watchdog *watchdog; /* from the first communicator's second round on */
    shc_recorder *recorder;
    /* Each fault of the job fails all the communicators that there are at the time. */
    uint64_t faults;
    struct {
        shc_status status;
        bool must_spread;
        char summary[SHC_SUMMARY_BYTES];
    } fault; /* the latest */
    const shc_sentence *heeded;
    bool has_warned; /* the job, that its diagnostics are impaired */
    bool has_warned_of_ipc;

    bool located;
    char topology[SHC_PATH_BYTES];   /* the setting that `location` came from */
    char gpu[SHC_PCI_ADDRESS_BYTES]; /* and the GPU, or "" */
    shc_location location;
} shc_engine;

/* Finds or starts the engine of that rank. */
shc_status shc_engine_acquire(uint64_t job_id, int job_rank, shc_engine **result);
void shc_engine_release(shc_engine *engine);

/* A rank's place among those of its machine, and among those of its GPU. */
typedef struct shc_company {
    int local_rank;
    int local_ranks;
    const char *gpu; /* the PCI address of its context's, or "" */
    int gpu_rank;
    int gpu_ranks;
} shc_company;

/* Where this rank sits. Its first communicator decides, since a later one may have only some of
 * the machine's ranks. Only another GPU moves it. */
shc_status shc_engine_locate(shc_engine *engine, const char *topology, const shc_company *company,
                             shc_location *location);

/* The id in the name of its record's folder, or 0 if it has none yet. */
uint64_t shc_engine_recorded_job(shc_engine *engine);

/* Starts the watchdog, if this is the rank's first communicator, and says how to reach it. The
 * engine fills in its own part of `config`. */
shc_status shc_engine_watch(shc_engine *engine, shc_watchdog_config config, shc_contact *contact);

/* Refuses a call in a child that was forked after the engine started. */
shc_status shc_engine_check_process(const shc_engine *engine);

/* Every library call does its work between these two. */
void shc_engine_enter(shc_engine *engine);
void shc_engine_leave(shc_engine *engine);

/* The threads in library calls. The background thread stands back while there are any. */
static inline int shc_engine_callers(const shc_engine *engine)
{
    return engine->callers + atomic_load_explicit(&engine->newcomers, memory_order_relaxed);
}

#endif
