/* Starts, shares and stops engines. */
#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/thread.h"
#include "engine/comm.h"
#include "engine/lobby.h"
#include "engine/open.h"
#include "engine/progress.h"

static pthread_mutex_t engines_lock = PTHREAD_MUTEX_INITIALIZER;
static shc_engine *engines;
static unsigned fork_generation; /* changes only in a new child, which has one thread */

/* Reading the real topology takes thousands of system calls, so a process does it once. */
/* Without and with its NVLinks. Guarded by `engines_lock`, and read-only once they are set. */
static shc_machine *this_machine[2];

static void forget_in_child(void)
{
    engines_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    engines = NULL;
    fork_generation++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

shc_status shc_engine_check_process(const shc_engine *engine)
{
    if (engine->fork_generation != fork_generation) {
        return shc_fail(
            SHC_ERR_STATE,
            "this process is a forked child, and may not use its parent's communicator");
    }
    return SHC_OK;
}

static shc_status start(uint64_t job_id, int job_rank, shc_engine **result)
{
    shc_engine *engine = malloc(sizeof *engine);
    if (engine == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the progress engine");
    }
    *engine = (shc_engine){.job_id = job_id,
                           .job_rank = job_rank,
                           .fork_generation = fork_generation,
                           .next = engines,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .work = PTHREAD_COND_INITIALIZER};
    shc_status status = shc_segment_create(sizeof(shc_bell), SHC_SEGMENT_CONTROL, SHC_ANY_NODE,
                                           &engine->bell_segment);
    if (status == SHC_OK) {
        engine->bell = (shc_bell *)engine->bell_segment->base;
        status = shc_thread_start(&engine->thread, "shc-progress", shc_progress_thread, engine);
    }
    if (status != SHC_OK) {
        shc_segment_release(engine->bell_segment);
        free(engine);
        return status;
    }
    engines = engine;
    *result = engine;
    return SHC_OK;
}

static void stop(shc_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->stopping = true;
    pthread_cond_signal(&engine->work);
    shc_bell_ring(engine->bell);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->thread, NULL);
    if (!shc_watchdog_stop(engine->watchdog)) {
        return;
    }
    pthread_cond_destroy(&engine->work);
    pthread_mutex_destroy(&engine->lock);
    shc_segment_release(engine->bell_segment);
    free(engine);
}

/* The list's lock is held. */
static shc_engine *find(uint64_t job_id, int job_rank)
{
    shc_engine *engine = engines;
    while (engine != NULL && (engine->job_id != job_id || engine->job_rank != job_rank)) {
        engine = engine->next;
    }
    return engine;
}

static shc_status poll_all(shc_engine *engine)
{
    if (engine->comms != NULL) {
        shc_progress_once(engine->comms);
    } else {
        shc_lobbies_look(engine, shc_now_ns());
    }
    return shc_lobbies_status(engine);
}

shc_status shc_engine_poll(uint64_t job_id, int job_rank)
{
    shc_status status = SHC_OK;
    pthread_mutex_lock(&engines_lock); /* which keeps the engine from stopping */
    shc_engine *engine = find(job_id, job_rank);
    if (engine != NULL) {
        shc_engine_enter(engine);
        status = poll_all(engine);
        shc_engine_leave(engine);
    }
    pthread_mutex_unlock(&engines_lock);
    return status;
}

bool shc_engine_exists(uint64_t job_id, int job_rank)
{
    pthread_mutex_lock(&engines_lock);
    bool exists = find(job_id, job_rank) != NULL;
    pthread_mutex_unlock(&engines_lock);
    return exists;
}

void shc_engine_finalize(uint64_t job_id, int job_rank)
{
    pthread_mutex_lock(&engines_lock);
    shc_engine *engine = find(job_id, job_rank);
    if (engine != NULL && engine->watchdog != NULL) {
        shc_recorder_set_life(engine->recorder, SHC_LIFE_FINALIZED, 0);
        shc_watchdog_alert(engine->watchdog, shc_now_ns());
    }
    pthread_mutex_unlock(&engines_lock);
}

shc_status shc_engine_acquire(uint64_t job_id, int job_rank, shc_engine **result)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);

    pthread_mutex_lock(&engines_lock);
    shc_engine *engine = find(job_id, job_rank);
    shc_status status = engine == NULL ? start(job_id, job_rank, &engine) : SHC_OK;
    if (status == SHC_OK) {
        engine->users++;
        *result = engine;
    }
    pthread_mutex_unlock(&engines_lock);
    return status;
}

void shc_engine_release(shc_engine *engine)
{
    pthread_mutex_lock(&engines_lock);
    bool last = --engine->users == 0;
    if (last) {
        shc_engine **link = &engines;
        while (*link != engine) {
            link = &(*link)->next;
        }
        *link = engine->next;
    }
    pthread_mutex_unlock(&engines_lock);
    if (last) {
        stop(engine);
    }
}

static shc_status load_machine(const char *topology, bool has_gpu, shc_machine **machine)
{
    if (topology[0] != '\0') {
        shc_status status = shc_machine_load(topology, machine);
        return status == SHC_OK ? SHC_OK : shc_fail(status, "SHC_TOPOLOGY: %s", shc_last_error());
    }
    pthread_mutex_lock(&engines_lock);
    shc_status status = SHC_OK;
    if (this_machine[has_gpu] == NULL) {
        status =
            (has_gpu ? shc_machine_load_for_gpus : shc_machine_load)("", &this_machine[has_gpu]);
    }
    *machine = this_machine[has_gpu];
    pthread_mutex_unlock(&engines_lock);
    return status;
}

/* A GPU that the topology lacks is as good as none. */
static shc_status locate(const char *topology, const shc_company *company, shc_location *location)
{
    shc_machine *machine;
    SHC_TRY(load_machine(topology, company->gpu[0] != '\0', &machine));
    int gpu = shc_machine_find_gpu(machine, company->gpu);
    if (gpu >= 0) {
        shc_machine_locate_at_gpu(machine, gpu, company->gpu_rank, company->gpu_ranks, true,
                                  location);
    } else {
        shc_machine_locate(machine, company->local_rank, company->local_ranks, true, location);
    }
    if (topology[0] != '\0') {
        shc_machine_free(machine);
    }
    return SHC_OK;
}

shc_status shc_engine_locate(shc_engine *engine, const char *topology, const shc_company *company,
                             shc_location *location)
{
    shc_engine_enter(engine);
    bool is_same_machine = engine->located && strcmp(engine->topology, topology) == 0;
    bool known =
        is_same_machine && (company->gpu[0] == '\0' || strcmp(engine->gpu, company->gpu) == 0);
    *location = engine->location;
    shc_engine_leave(engine);
    if (known) {
        return SHC_OK;
    }
    SHC_TRY(locate(topology, company, location));

    shc_engine_enter(engine);
    if (is_same_machine && engine->ucx[SHC_NIC_NEAREST] != NULL) { /* which keeps its NIC */
        location->nic = engine->location.nic;
        location->nic_bytes_per_s = engine->location.nic_bytes_per_s;
        memcpy(location->nic_name, engine->location.nic_name, sizeof location->nic_name);
    }
    engine->located = true;
    engine->location = *location;
    shc_copy_text(engine->topology, sizeof engine->topology, topology);
    shc_copy_text(engine->gpu, sizeof engine->gpu, company->gpu);
    shc_engine_leave(engine);
    return SHC_OK;
}

uint64_t shc_engine_recorded_job(shc_engine *engine)
{
    shc_engine_enter(engine);
    uint64_t job = engine->recorder != NULL ? engine->recorder->identity.job : 0;
    shc_engine_leave(engine);
    return job;
}

static void wake(void *bell)
{
    shc_bell_ring(bell);
}

shc_status shc_engine_watch(shc_engine *engine, shc_watchdog_config config, shc_contact *contact)
{
    config.rank = engine->job_rank;
    config.sentence = &engine->sentence;
    config.wake = wake;
    config.context = (void *)engine->bell;
    shc_engine_enter(engine);
    shc_status status =
        engine->watchdog == NULL ? shc_watchdog_start(&config, &engine->watchdog) : SHC_OK;
    if (status == SHC_OK) {
        engine->recorder = shc_watchdog_recorder(engine->watchdog);
        *contact = shc_watchdog_contact(engine->watchdog, config.spans_networks);
    }
    shc_engine_leave(engine);
    return status;
}

void shc_engine_enter(shc_engine *engine)
{
    if (pthread_mutex_trylock(&engine->lock) != 0) {
        atomic_fetch_add_explicit(&engine->newcomers, 1, memory_order_relaxed);
        pthread_mutex_lock(&engine->lock);
        atomic_fetch_sub_explicit(&engine->newcomers, 1, memory_order_relaxed);
    }
    engine->callers++;
}

void shc_engine_leave(shc_engine *engine)
{
    engine->callers--;
    bool last = shc_engine_callers(engine) == 0;
    bool hands_over = last && shc_progress_has_background_work(engine);
    if (hands_over) {
        pthread_cond_signal(&engine->work);
    }
    /* Whoever sleeps, on the bell, has not seen what this call did. */
    if (hands_over || !last) {
        shc_bell_ring(engine->bell);
    }
    pthread_mutex_unlock(&engine->lock);
}
