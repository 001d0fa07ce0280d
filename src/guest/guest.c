/* Starts and stops the diagnostics of guests, and acts on verdicts. */
#include "guest/guest.h"

#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "diag/watchdog/wire.h"
#include "engine/open.h"
#include "guest/parts.h"

#define LOOK_NS (50 * SHC_MILLISECOND)
#define QUIET_NS (500 * SHC_MILLISECOND) /* longer than any pause in an inquiry */
#define NAP_NS (5 * SHC_MILLISECOND)
#define EXIT_TURN_NS (2 * LOOK_NS)

enum {
    EXIT_TURNS = 3
};

pthread_mutex_t shc_guest_lock = PTHREAD_MUTEX_INITIALIZER;
shc_watchdog *shc_guest_watchdog;
shc_recorder *shc_guest_recorder;

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next four */
static int guests;
static shc_engine *engine; /* which has the watchdog, so that the program's own calls share it */
static bool aborts;
static pthread_t monitor;

static pthread_cond_t stop_signal = PTHREAD_COND_INITIALIZER;
static bool is_stopping;        /* under shc_guest_lock */
static _Atomic unsigned faults; /* it publishes nothing */

shc_status shc_guest_settings(shc_settings *settings, bool is_threaded)
{
    const char *const defaults[] = {"SHC_TIMEOUT=0", is_threaded ? "SHC_THREADED=1" : NULL, NULL};
    return shc_settings_load_over(settings, defaults);
}

/* ---- The monitor ---- */

/* Not exit(): the program's handlers may call the library that has hung. Ranks go a few at a time,
 * since mpirun then sleeps twice for a second, unless a further rank ends meanwhile. */
static void end_job(void)
{
    if (aborts) {
        shc_watchdogs_exit(SHC_FAULT_EXIT_STATUS);
        if (ftrylockfile(stdout) == 0) {
            fflush(stdout);
        }
        struct timespec turn =
            shc_timespec((uint64_t)(engine->job_rank % EXIT_TURNS) * EXIT_TURN_NS);
        nanosleep(&turn, NULL);
        _exit(SHC_FAULT_EXIT_STATUS);
    }
    faults++;
}

/* With this thread's error text, when the watchdog has said nothing. */
static void pass_own_verdict(shc_status status)
{
    shc_warn("%s", shc_last_error());
    shc_recorder_set_failure(shc_guest_recorder, status, shc_last_error());
    for (int i = 0; i < SHC_RECORD_COMMS; i++) {
        shc_recorder_fail_comm(&shc_guest_recorder->record->comms[i]);
    }
    end_job();
}

static void *run_monitor(void *earlier_sentence)
{
    const shc_sentence *heeded = earlier_sentence;
    pthread_mutex_lock(&shc_guest_lock);
    while (!is_stopping) {
        struct timespec deadline = shc_timespec(shc_now_ns() + LOOK_NS);
        pthread_cond_clockwait(&stop_signal, &shc_guest_lock, CLOCK_MONOTONIC, &deadline);
        uint64_t now_ns = shc_now_ns();
        const shc_sentence *sentence =
            atomic_load_explicit(&engine->sentence, memory_order_acquire);
        shc_status status = shc_waiters_look(now_ns);
        if (sentence != heeded && now_ns >= atomic_load(&sentence->due_ns)) {
            heeded = sentence;
            end_job();
        } else if (status != SHC_OK) {
            pass_own_verdict(status);
        }
    }
    pthread_mutex_unlock(&shc_guest_lock);
    return NULL;
}

/* ---- Starting and stopping ---- */

static shc_status watch(const shc_guest_config *config, shc_contact *contact)
{
    char host_name[SHC_HOST_BYTES] = "";
    gethostname(host_name, sizeof host_name - 1);
    const shc_settings *settings = config->settings;
    shc_watchdog_config wanted = {.settings = settings,
                                  .job = config->job,
                                  .host_name =
                                      settings->host[0] != '\0' ? settings->host : host_name,
                                  .spans_networks = config->spans_networks};
    return shc_engine_watch(engine, wanted, contact);
}

static shc_status start_first(const shc_guest_config *config, shc_contact *contact)
{
    SHC_TRY(shc_engine_acquire(SHC_MPI_JOB_ID, config->rank, &engine));
    shc_status status = watch(config, contact);
    if (status == SHC_OK) {
        shc_guest_watchdog = engine->watchdog;
        shc_guest_recorder = engine->recorder;
        shc_engine_enter(engine);
        shc_guest_recorder->is_shared = true;
        shc_engine_leave(engine);
        aborts = config->settings->on_fault == SHC_ON_FAULT_ABORT;
        is_stopping = false;
        status = shc_thread_start(&monitor, "shc-monitor", run_monitor,
                                  (void *)atomic_load(&engine->sentence));
    }
    if (status != SHC_OK) {
        shc_engine_release(engine);
    }
    return status;
}

shc_status shc_guest_start(const shc_guest_config *config, shc_contact *contact)
{
    pthread_mutex_lock(&start_lock);
    shc_status status = guests == 0 ? start_first(config, contact) : watch(config, contact);
    guests += status == SHC_OK;
    pthread_mutex_unlock(&start_lock);
    return status;
}

/* A rank that leaves between a sentence and its release must still fail. */
static void serve_sentence(void)
{
    const shc_sentence *sentence = atomic_load_explicit(&engine->sentence, memory_order_acquire);
    if (sentence != NULL && aborts) {
        (void)shc_guest_await_verdict(SHC_LONGEST_BUDGET_NS);
    }
}

void shc_guest_stop(void)
{
    pthread_mutex_lock(&start_lock);
    serve_sentence();
    shc_recorder_set_life(shc_guest_recorder, SHC_LIFE_IN_JOB, 0); /* for whoever stays */
    if (--guests == 0) {
        pthread_mutex_lock(&shc_guest_lock);
        is_stopping = true;
        pthread_cond_signal(&stop_signal);
        pthread_mutex_unlock(&shc_guest_lock);
        pthread_join(monitor, NULL);
        shc_engine_release(engine);
    }
    pthread_mutex_unlock(&start_lock);
}

/* ---- While it runs ---- */

shc_status shc_guest_meet(shc_contact *contacts, size_t count, size_t own)
{
    return shc_watchdog_join(shc_guest_watchdog, contacts, count, (own + 1) % count);
}

shc_record *shc_guest_record(void)
{
    return shc_guest_recorder->record;
}

uint64_t shc_guest_calls(void)
{
    return shc_guest_recorder->calls;
}

uint64_t shc_guest_site(const void *return_address)
{
    return shc_guest_site_of(&shc_this_caller, return_address);
}

shc_caller *shc_guest_caller(void)
{
    return &shc_this_caller;
}

uint64_t shc_guest_site_of(shc_caller *caller, const void *return_address)
{
    caller->address = return_address;
    return shc_recorder_site_at(shc_guest_recorder, shc_caller_key_of(caller));
}

void shc_guest_finish(void)
{
    shc_recorder_set_life(shc_guest_recorder, SHC_LIFE_FINALIZED, 0);
}

void shc_guest_note_abort(int exit_status)
{
    shc_recorder_set_failure(shc_guest_recorder, SHC_ERR_STATE, shc_last_error());
    shc_watchdogs_exit(exit_status); /* so that other hosts do not take it for a crash */
}

/* Whether the job has had a fault, and runs on. */
static bool has_failed(void)
{
    return faults > 0;
}

bool shc_guest_await_verdict(uint64_t patience_ns)
{
    struct timespec nap = shc_timespec(NAP_NS);
    uint64_t deadline_ns = shc_now_ns() + patience_ns;
    shc_watchdog_alert(shc_guest_watchdog, shc_now_ns());
    while (!has_failed() && shc_now_ns() < deadline_ns) {
        nanosleep(&nap, NULL);
        const shc_sentence *sentence =
            atomic_load_explicit(&engine->sentence, memory_order_acquire);
        if (sentence != NULL) {
            deadline_ns = shc_max(deadline_ns, atomic_load(&sentence->due_ns) + SHC_SECOND);
        }
    }
    return has_failed();
}

void shc_guest_excuse(void)
{
    shc_watchdog_excuse(shc_guest_watchdog);
}

void shc_guest_survey(uint64_t patience_ns)
{
    struct timespec nap = shc_timespec(NAP_NS);
    uint64_t start_ns = shc_now_ns();
    shc_watchdog_alert(shc_guest_watchdog, start_ns);
    for (uint64_t now_ns = start_ns; now_ns < start_ns + patience_ns; now_ns = shc_now_ns()) {
        uint64_t looked_ns = shc_watchdog_looked_ns(shc_guest_watchdog);
        if (looked_ns >= start_ns && now_ns >= looked_ns + QUIET_NS) {
            break;
        }
        nanosleep(&nap, NULL);
    }
    if (patience_ns != 0) {
        serve_sentence();
    }
}

static void describe_dispute(const char *subject, const shc_signature *own, int peer,
                             const shc_signature *theirs)
{
    char texts[2][SHC_SIGNATURE_TEXT_BYTES];
    shc_signature_describe(own, texts[0]);
    shc_signature_describe(theirs, texts[1]);
    shc_set_error("mismatch: rank %d disagrees with rank %d about %s: %s against %s",
                  engine->job_rank, peer, subject, texts[0], texts[1]);
}

/* It is shown as a communicator of the two, on which the peer's data has come under its signature.
 */
void shc_guest_dispute(const char *subject, shc_signature own, uint64_t site, int peer,
                       shc_signature theirs)
{
    if (has_failed()) {
        return;
    }
    int rank = engine->job_rank;
    int pair[] = {rank < peer ? rank : peer, rank < peer ? peer : rank};
    shc_circle circle;
    shc_circle_config config = {
        .id = shc_hash_text((uint64_t)pair[0] << 32 | (uint64_t)pair[1], subject),
        .name = subject,
        .flags = SHC_COMM_DISPUTE,
        .size = 2,
        .members = pair};
    shc_circle_open(&circle, &config);
    shc_circle_post(&circle, &own, site, true);
    theirs.sequence = own.sequence;
    theirs.past = own.past;
    shc_stall stall = {.epoch = 1, .awaited = -1, .stranger_rank = peer, .stranger = theirs};
    shc_recorder_set_stall(circle.timer.entry, &stall);
    if (!shc_guest_await_verdict(shc_circle_is_recorded(&circle) ? SHC_VERDICT_PATIENCE_NS : 0)) {
        describe_dispute(subject, &own, peer, &theirs);
        pass_own_verdict(SHC_ERR_MISMATCH);
    }
    shc_circle_close(&circle);
}
