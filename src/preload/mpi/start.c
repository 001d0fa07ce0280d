/* The module's part in MPI_Init and MPI_Finalize. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/domain.h"
#include "base/error.h"
#include "preload/mpi/accelerate.h"
#include "preload/mpi/audit.h"
#include "preload/mpi/errors.h"
#include "preload/mpi/ledger.h"
#include "preload/mpi/requests.h"
#include "preload/mpi/wrappers.h"

enum {
    /* MPI_Init ends with a barrier, so all ranks that have the plugin come at once. */
    PATIENCE_NAPS = 20000,
    NAPS_PER_RANK = 10,
    NAPS_PER_TURN = 500
};

/* What each rank says in each of two rounds. */
typedef struct card {
    uint64_t version;
    uint64_t random;
    uint64_t network;
    uint8_t has_failed;
    uint8_t is_fortran;
    uint8_t has_fortran;
    uint8_t has_cuda;
    uint8_t checks;
    uint8_t accelerates;
    shc_contact contact;
} card;

static card *cards;

/* ---- Meeting ---- */

/* With this thread's error text. Of ranks that fail together, the lowest speaks and the launcher
 * ends the rest. */
static _Noreturn void give_up(int turn, int exit_status)
{
    for (; turn > 0; turn /= 2) {
        struct timespec nap = shc_timespec(NAPS_PER_TURN * SHC_MILLISECOND);
        nanosleep(&nap, NULL);
    }
    shc_warn("%s", shc_last_error());
    PMPI_Abort(MPI_COMM_WORLD, exit_status);
    _exit(exit_status);
}

/* A collective of ours is now pending on the program's communicator, so the job cannot go on. */
static void await_all(int code, MPI_Request *request)
{
    if (code != MPI_SUCCESS ||
        !job_await(request, PATIENCE_NAPS + NAPS_PER_RANK * (uint64_t)job.ranks, NULL)) {
        shc_set_error("rank %d has waited too long in MPI_Init for the plugins of the other %d. "
                      "Either not all have it, as happens without `shardcoll run` or `mpirun -x "
                      "LD_PRELOAD`, or their hosts cannot reach each other.",
                      job.rank, job.ranks - 1);
        give_up(job.rank, SHC_FAULT_EXIT_STATUS);
    }
}

/* Returns the first rank that has failed, or -1. */
static int gather_cards(const card *own)
{
    MPI_Request request;
    await_all(PMPI_Iallgather(own, sizeof *own, MPI_BYTE, cards, sizeof *own, MPI_BYTE, job.own,
                              &request),
              &request);
    for (int rank = 0; rank < job.ranks; rank++) {
        if (cards[rank].has_failed) {
            return rank;
        }
    }
    return -1;
}

static bool is_loaded(const char *file)
{
    void *library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    return library != NULL && dlclose(library) == 0;
}

/* A setting that is bad, or differs, ends the job as it would fail shc_comm_create(). */
static void introduce(card *own)
{
    int level;
    PMPI_Query_thread(&level);
    job.has_threads = level >= MPI_THREAD_SERIALIZED;
    own->has_failed = shc_guest_settings(&job.settings, level == MPI_THREAD_MULTIPLE) != SHC_OK ||
                      shc_random(&own->random, sizeof own->random) != SHC_OK;
    own->version = shc_hash_text(FUNCTION_END, shc_version());
    own->network = shc_own_network();
    own->has_fortran = is_loaded("libmpi_mpifh.so.40");
    own->has_cuda = is_loaded("libcuda.so.1");
    own->checks = (uint8_t)job.settings.check;
    own->accelerates = (uint8_t)job.settings.accelerate;
    int failed = gather_cards(own);
    if (failed >= 0) {
        shc_set_error("rank %d: %s", failed,
                      own->has_failed ? shc_last_error() : "a setting is bad");
        give_up(failed == job.rank ? 0 : 2 * job.ranks, EXIT_FAILURE);
    }
    for (const card *other = cards; other < cards + job.ranks; other++) {
        const char *differs = other->version != cards->version ? "the version of shardcoll"
                              : other->checks != cards->checks ? "SHC_CHECK"
                              : other->accelerates != cards->accelerates ? "SHC_ACCELERATE"
                                                                         : NULL;
        if (differs != NULL) {
            shc_set_error("mismatch: %s differs between rank 0 and rank %d. It must be the same on "
                          "all ranks: `shardcoll run` passes settings on, and so does mpirun's -x.",
                          differs, (int)(other - cards));
            give_up(job.rank == 0 ? 0 : 2 * job.ranks, SHC_FAULT_EXIT_STATUS);
        }
    }
}

/* One card with the flags of all. */
static card merge_cards(void)
{
    card all = {.network = cards->network};
    for (const card *other = cards; other < cards + job.ranks; other++) {
        all.is_fortran |= other->is_fortran;
        all.has_fortran |= other->has_fortran;
        all.has_cuda |= other->has_cuda;
        all.network = other->network == all.network ? all.network : 0;
    }
    return all;
}

static void say_once(const char *text)
{
    if (job.rank == 0) {
        shc_warn("warning: %s", text);
    }
}

/* Returns whether the job can be watched at all. */
static bool limit_to_job(const card *all)
{
    if (all->is_fortran) {
        say_once("MPI is not watched: the program has started it from Fortran");
        return false;
    }
    if (all->has_fortran) {
        say_once("MPI calls from Fortran are not watched, so a deadlock can only be suspected");
        job.settings.threaded = true;
    }
    if (all->has_cuda && job.settings.accelerate) {
        say_once(
            "SHC_ACCELERATE is ignored: CUDA is loaded, and device buffers are best left to MPI");
        job.settings.accelerate = false;
    }
    return true;
}

static bool start_guest(card *own, bool spans_networks)
{
    shc_guest_config config = {.settings = &job.settings,
                               .job = cards->random,
                               .rank = job.rank,
                               .spans_networks = spans_networks};
    shc_contact *contacts = calloc((size_t)job.ranks, sizeof *contacts);
    shc_status status = contacts != NULL && ledger_start()
                            ? shc_guest_start(&config, &own->contact)
                            : shc_fail(SHC_ERR_MEMORY, "out of memory");
    bool has_started = status == SHC_OK;
    if (has_started && own->contact.rank != job.rank) {
        status = shc_fail(SHC_ERR_STATE, "it is rank %d to NCCL, which started first",
                          own->contact.rank);
    }
    own->has_failed = status != SHC_OK;
    int failed = gather_cards(own);
    if (failed == job.rank) {
        shc_warn("warning: MPI is not watched. Rank %d: %s", job.rank, shc_last_error());
    }
    if (failed >= 0 || contacts == NULL) {
        if (has_started) {
            shc_guest_stop();
        }
        free(contacts);
        return false;
    }
    for (int rank = 0; rank < job.ranks; rank++) {
        contacts[rank] = cards[rank].contact;
    }
    int first_impaired = shc_guest_meet(contacts, (size_t)job.ranks, (size_t)job.rank) != SHC_OK
                             ? job.rank
                             : job.ranks;
    MPI_Request request;
    await_all(
        PMPI_Iallreduce(MPI_IN_PLACE, &first_impaired, 1, MPI_INT, MPI_MIN, job.own, &request),
        &request);
    if (first_impaired == job.rank) {
        shc_warn("warning: the job runs on with fewer diagnostics. Rank %d (%s): %s.", job.rank,
                 own->contact.host_name, shc_last_error());
    }
    return true;
}

static bool meet(bool is_fortran)
{
    MPI_Request request;
    cards = calloc((size_t)job.ranks, sizeof *cards);
    if (cards == NULL) {
        shc_set_error("rank %d has no memory to start the plugin", job.rank);
        give_up(0, SHC_FAULT_EXIT_STATUS);
    }
    await_all(PMPI_Comm_idup(MPI_COMM_WORLD, &job.own, &request), &request);
    PMPI_Comm_set_errhandler(job.own, MPI_ERRORS_RETURN);
    card own = {.is_fortran = is_fortran};
    introduce(&own);
    card all = merge_cards();
    bool is_watched = limit_to_job(&all) && start_guest(&own, all.network == 0);
    free(cards);
    return is_watched;
}

/* ---- Ending ---- */

static void read_notes_and_poll(void)
{
    audit_read_notes();
    shc_waiter_poll(&thread_find()->waiter);
}

/* The wait is shown as a polled one, since a rank that blocks has not finished. */
static void conclude(thread *self, watched_comm *world, uint64_t site)
{
    comms_end(site);
    shc_guest_finish();
    self->waiter.wait = (shc_guest_wait){.circle = &world->circle,
                                         .site = site,
                                         .sequence = world->circle.posted,
                                         .awaited = -1,
                                         .function = "MPI_Finalize"};
    shc_waiter_begin(&self->waiter, SHC_WAITING_POLLED);
    audit_conclude(read_notes_and_poll);
    shc_waiter_end(&self->waiter);
    ledger_conclude();
}

/* MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF, the newest first. So this runs
 * after any cleanup of the program's, while MPI still works. */
static int finish(MPI_Comm mpi, int key, void *world, void *unused)
{
    (void)mpi, (void)key, (void)unused;
    thread *self = thread_enter();
    uint64_t calls = shc_guest_calls();
    conclude(self, world, self->caller != NULL ? thread_site(self->caller) : 0);
    if (job.settings.verbose && job.rank == 0) {
        shc_warn("rank 0 made %" PRIu64 " watched calls, of which %" PRIu64 " ran on shardcoll",
                 calls, accelerate_count());
    }
    errors_stop();
    requests_stop();
    comms_stop();
    types_stop();
    shc_guest_stop();
    PMPI_Comm_free(&job.own);
    return MPI_SUCCESS;
}

int watch_Finalize(const void *caller)
{
    thread_find()->caller = caller;
    return PMPI_Finalize();
}

const shc_mpi_wrappers *shc_mpi_watch(bool is_fortran)
{
    int has_started = 0;
    PMPI_Initialized(&has_started);
    if (!has_started) {
        shc_warn("warning: MPI is not watched: the program has another copy of Open MPI than the "
                 "plugin");
        return NULL;
    }
    PMPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
    /* Under torchrun each process is a world of its own, and has another rank in the real job. */
    if ((job.ranks == 1 && getenv("RANK") != NULL) || !meet(is_fortran)) {
        return NULL;
    }
    job.record = shc_guest_record();
    types_start();
    errors_start();
    watched_comm *world = comms_start();
    if (world == NULL) {
        PMPI_Abort(MPI_COMM_WORLD,
                   SHC_FAULT_EXIT_STATUS); /* the others would wait in MPI_Finalize */
        return NULL;
    }
    int key;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish, &key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, world);
    PMPI_Comm_free_keyval(&key);
    if (job.settings.accelerate) {
        accelerate_start(world);
    }
    return &wrappers;
}
