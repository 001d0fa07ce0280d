/* Starts the module, and sees it out at exit. */
#include <stdlib.h>
#include <unistd.h>

#include "preload/nccl/parts.h"

#define SETTLE_NS (5 * SHC_SECOND)
#define SURVEY_GAP_NS (10 * SHC_SECOND)

enum {
    CALLS_BETWEEN_SURVEYS = SHC_RECORD_CALLS / 2
};

shc_settings shc_nccl_settings;
shc_contact shc_nccl_contact;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner; /* the process in which the guest has started, or 0 */
static bool has_failed;
static bool has_exited;
static bool has_unsettled_calls;
static uint64_t surveyed_ns;

void shc_nccl_lock(void)
{
    pthread_mutex_lock(&lock);
}

void shc_nccl_unlock(void)
{
    pthread_mutex_unlock(&lock);
    shc_nccl_empty_trash();
}

void shc_nccl_sleep(pthread_cond_t *signal, uint64_t deadline_ns)
{
    struct timespec deadline = shc_timespec(deadline_ns);
    pthread_cond_clockwait(signal, &lock, CLOCK_MONOTONIC, &deadline);
}

void shc_nccl_warn(const char *subject)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&has_warned)) {
        shc_warn("warning: %s is not watched: %s", subject, shc_last_error());
    }
}

/* ---- Starting ---- */

/* -1 unless it is a number that a rank could have. */
static int read_number(const char *name)
{
    char *end;
    const char *text = getenv(name);
    long number = text != NULL ? strtol(text, &end, 10) : -1;
    return number >= 0 && number <= SHC_MOST_RANKS && end != text && *end == '\0' ? (int)number
                                                                                  : -1;
}

/* A launcher of too few processes has only started the one that started the ranks. */
static int guess_job_rank(int rank, int size)
{
    static const char *const names[][2] = {{"RANK", "WORLD_SIZE"},
                                           {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                           {"PMI_RANK", "PMI_SIZE"},
                                           {"SLURM_PROCID", "SLURM_NTASKS"}};
    for (size_t i = 0; i < SHC_COUNT_OF(names); i++) {
        int given = read_number(names[i][0]);
        int launched = read_number(names[i][1]);
        if (given >= 0 && given < SHC_MOST_RANKS && (launched < 0 || launched >= size)) {
            return given;
        }
    }
    return rank;
}

/* It never stops: what a rank has destroyed must stay in its record, for those that come later. */
static shc_status start(uint64_t job, int rank)
{
    shc_guest_config config = {.settings = &shc_nccl_settings,
                               .job = job,
                               .rank = rank,
                               .spans_networks = shc_has_network(&shc_nccl_settings)};
    SHC_TRY(shc_guest_start(&config, &shc_nccl_contact));
    SHC_TRY(shc_poller_start());
    SHC_TRY(shc_courier_start());
    owner = getpid();
    return SHC_OK;
}

shc_status shc_nccl_start(uint64_t job, int rank, int size)
{
    shc_status status = SHC_OK;
    shc_nccl_lock();
    if (has_failed) {
        status = shc_fail(SHC_ERR_STATE, "the plugin cannot run in this process");
    } else if (owner == 0) {
        status = start(job, guess_job_rank(rank, size));
        has_failed = status != SHC_OK;
    }
    shc_nccl_unlock();
    return status;
}

/* The child has none of our threads, and no record. */
static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    has_failed |= owner != 0;
    has_unsettled_calls = false;
    shc_nccl_comms = NULL;
}

const shc_nccl_wrappers *shc_nccl_watch(void)
{
    static const shc_nccl_wrappers wrappers = {
#define FUNCTION(name, parameters, arguments) .name = shc_wrap_##name,
#include "preload/nccl/functions.def"
    };
    if (shc_guest_settings(&shc_nccl_settings, true) != SHC_OK) {
        shc_nccl_warn("NCCL");
        return NULL;
    }
    pthread_atfork(NULL, NULL, forget_in_child);
    return &wrappers;
}

/* ---- Mismatches that stall nobody ---- */

void shc_nccl_note_post(const shc_nccl_comm *comm, uint64_t sequence)
{
    has_unsettled_calls = true;
    if (comm->rank == 0 && sequence % CALLS_BETWEEN_SURVEYS == 0 &&
        shc_now_ns() >= surveyed_ns + SURVEY_GAP_NS) {
        surveyed_ns = shc_now_ns();
        shc_guest_survey(0);
    }
}

void shc_nccl_settle(bool is_done)
{
    shc_nccl_lock();
    bool is_due = has_unsettled_calls;
    has_unsettled_calls = false;
    shc_nccl_unlock();
    if (is_done) {
        shc_guest_excuse();
    }
    if (is_due || is_done) {
        shc_guest_survey(SETTLE_NS);
    }
}

/* ---- The end of the process ---- */

bool shc_nccl_has_exited(void)
{
    return has_exited;
}

/* Unless the record says that its calls have ended, others will think that it has deserted them. */
static void see_out(int status, void *unused)
{
    (void)unused;
    if (owner != getpid()) {
        return;
    }
    shc_nccl_lock();
    if (status == 0) {
        shc_courier_await();
    }
    has_exited = true;
    shc_nccl_unlock();
    shc_poller_stop(status == 0);
    if (status == 0) {
        shc_nccl_settle(false);
    }
}

static void register_handler(void)
{
    on_exit(see_out, NULL);
}

void shc_nccl_watch_exit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handler);
}
