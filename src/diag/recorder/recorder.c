/* Writes a record. A reader may copy it at any time, and goes by the seals. A process that is
 * killed has made its stores in program order, so the fences here bind only the compiler. */
#include "diag/recorder/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/domain.h"
#include "base/error.h"
#include "diag/recorder/process.h"
#include "diag/recorder/program.h"

enum {
    SITE_PROBES = 8
};

void shc_recorder_put(void *part, const void *value, size_t bytes)
{
    /* The exchange pairs with the previous writer's store of its seal. */
    uint64_t *seal = part;
    if (__atomic_exchange_n(seal, SHC_SEAL_WRITING, __ATOMIC_ACQ_REL) != SHC_SEAL_WRITING) {
        memcpy(seal + 1, (const uint64_t *)value + 1, bytes - sizeof *seal);
        __atomic_store_n(seal, shc_seal_of(value, bytes), __ATOMIC_RELEASE);
    }
}

/* ---- The file ---- */

/* Every block is there before it is mapped, so that a full disk is an error and not SIGBUS. */
static shc_status map(shc_recorder *recorder)
{
    void *record = MAP_FAILED;
    int error = shc_may_make_file(sizeof(shc_record))
                    ? posix_fallocate(recorder->fd, 0, sizeof(shc_record))
                    : EFBIG;
    if (error == 0) {
        record =
            mmap(NULL, sizeof(shc_record), PROT_READ | PROT_WRITE, MAP_SHARED, recorder->fd, 0);
        error = errno;
    }
    if (record == MAP_FAILED) {
        close(recorder->fd);
        return shc_fail(SHC_ERR_SYSTEM, "cannot get %zu bytes for a record%s%s: %s",
                        sizeof(shc_record), recorder->is_in_folder ? " in " : "",
                        recorder->is_in_folder ? recorder->root.text : "", strerror(error));
    }
    madvise(record, sizeof(shc_record), MADV_DONTFORK);
    recorder->record = memset(record, 0, sizeof(shc_record)); /* takes the page faults now */
    return SHC_OK;
}

static shc_status map_file(shc_recorder *recorder)
{
    const shc_identity *identity = &recorder->identity;
    SHC_TRY(shc_folder_create(&recorder->root, identity, &recorder->fd));
    shc_status status = map(recorder);
    if (status != SHC_OK) {
        char error[SHC_ERROR_BYTES];
        shc_copy_text(error, sizeof error, shc_last_error());
        unlink(shc_folder_record(&recorder->root, identity->job, identity->rank, identity->token)
                   .text);
        shc_folder_tidy(&recorder->root, identity);
        shc_set_error("%s", error);
    }
    return status;
}

static shc_status map_memory(shc_recorder *recorder)
{
    recorder->is_in_folder = false;
    recorder->fd = memfd_create("shardcoll-record", MFD_CLOEXEC);
    return recorder->fd >= 0
               ? map(recorder)
               : shc_fail(SHC_ERR_SYSTEM, "cannot make a record: %s", strerror(errno));
}

/* The program may change its working directory later. */
static shc_path find_root(const char *dir)
{
    shc_path root = shc_folder_root(dir);
    shc_make_absolute(root.text, SHC_PATH_BYTES);
    return root;
}

shc_status shc_recorder_open(const shc_identity *identity, const char *dir, shc_recorder **result)
{
    shc_recorder *recorder = malloc(sizeof *recorder);
    if (recorder == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a recorder");
    }
    *recorder = (shc_recorder){.identity = *identity,
                               .root = find_root(dir),
                               .is_in_folder = true,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .first_ticks = shc_ticks(),
                               .first_ns = shc_now_ns()};
    shc_process_identify(&recorder->identity);
    shc_status status = map_file(recorder) == SHC_OK ? SHC_OK : map_memory(recorder);
    if (status != SHC_OK) {
        free(recorder);
        return status;
    }
    shc_record *record = recorder->record;
    memcpy(record->magic, SHC_RECORD_MAGIC, sizeof record->magic);
    record->version = SHC_RECORD_VERSION;
    record->bytes = sizeof *record;
    shc_recorder_pulse(recorder);
    SHC_RECORDER_PUT(record->identity, recorder->identity);
    shc_program_attach(recorder);
    *result = recorder;
    return SHC_OK;
}

void shc_recorder_tidy(const shc_recorder *recorder)
{
    if (recorder->is_in_folder) {
        char error[SHC_ERROR_BYTES]; /* the caller may be about to return a failure */
        shc_copy_text(error, sizeof error, shc_last_error());
        shc_folder_tidy(&recorder->root, &recorder->identity);
        shc_set_error("%s", error);
    }
}

void shc_recorder_close(shc_recorder *recorder)
{
    shc_program_detach(recorder);
    shc_recorder_set_life(recorder, SHC_LIFE_LEFT, 0);
    shc_recorder_tidy(recorder);
    munmap(recorder->record, sizeof(shc_record));
    close(recorder->fd);
    free(recorder);
}

void shc_recorder_pulse(shc_recorder *recorder)
{
    shc_pulse pulse = {.ticks = shc_ticks(), .unix_ns = shc_unix_ns()};
    pulse.ns_per_tick = (double)(shc_now_ns() - recorder->first_ns) /
                        (double)shc_max(pulse.ticks - recorder->first_ticks, 1);
    SHC_RECORDER_PUT(recorder->record->pulse, pulse);
}

void shc_recorder_set_life(shc_recorder *recorder, shc_life life, int exit_status)
{
    shc_presence presence = {.life = life, .exit_status = exit_status};
    if (recorder->record->presence.life != SHC_LIFE_EXITED) { /* which nothing can undo */
        shc_recorder_pulse(recorder);
        SHC_RECORDER_PUT(recorder->record->presence, presence);
    }
}

void shc_recorder_set_failure(shc_recorder *recorder, shc_status status, const char *error)
{
    shc_failure failure = {.status = status};
    shc_copy_text(failure.error, sizeof failure.error, error);
    shc_recorder_pulse(recorder);
    SHC_RECORDER_PUT(recorder->record->failure, failure);
}

/* ---- Communicators ---- */

void shc_facts_set_members(shc_comm_facts *facts, const int *ranks, int count)
{
    facts->size = count;
    facts->run_count = 0;
    for (int next = 0; next < count;) {
        if (facts->run_count == SHC_RECORD_RUNS) {
            facts->run_count = 0;
            return;
        }
        shc_run run = {.first = ranks[next],
                       .stride = next + 1 < count ? ranks[next + 1] - ranks[next] : 1};
        for (; next < count && ranks[next] == run.first + run.count * run.stride; next++) {
            run.count++;
        }
        facts->runs[facts->run_count++] = run;
    }
}

/* Places are taken in turn, so a communicator that failed is there for as long as possible. */
static shc_comm_entry *take_place(shc_recorder *recorder)
{
    shc_comm_entry *comm = NULL;
    pthread_mutex_lock(&recorder->lock);
    for (int i = 0; comm == NULL && i < SHC_RECORD_COMMS; i++) {
        size_t place = recorder->next_comm++ % SHC_RECORD_COMMS;
        comm = recorder->comm_is_open[place] ? NULL : &recorder->record->comms[place];
        recorder->comm_is_open[place] = true;
    }
    pthread_mutex_unlock(&recorder->lock);
    return comm;
}

shc_comm_entry *shc_recorder_add_comm(shc_recorder *recorder, const shc_comm_facts *facts)
{
    shc_comm_entry *comm = take_place(recorder);
    if (comm != NULL) {
        comm->facts.seal = comm->stall.seal = SHC_SEAL_EMPTY;
        atomic_signal_fence(memory_order_seq_cst);
        memset(&comm->tally, 0, offsetof(shc_tally, failed));
        __atomic_store_n(&comm->tally.failed, 0, __ATOMIC_RELAXED);
        SHC_RECORDER_PUT(comm->facts, *facts);
    }
    return comm;
}

void shc_recorder_remove_comm(shc_recorder *recorder, shc_comm_entry *comm)
{
    if (!shc_recorder_has_failed(comm)) {
        comm->facts.seal = SHC_SEAL_EMPTY;
    }
    pthread_mutex_lock(&recorder->lock);
    recorder->comm_is_open[comm - recorder->record->comms] = false;
    pthread_mutex_unlock(&recorder->lock);
}

void shc_recorder_set_stall(shc_comm_entry *comm, const shc_stall *stall)
{
    if (shc_recorder_has_failed(comm)) {
        return;
    }
    if (stall != NULL) {
        SHC_RECORDER_PUT(comm->stall, *stall);
    } else {
        comm->stall.seal = SHC_SEAL_EMPTY;
    }
}

/* ---- Calls ---- */

/* Where it is, or else where it should go. If its neighbours are all taken, the first makes way. */
static size_t find_site(const shc_recorder *recorder, uint64_t key, bool *is_there)
{
    size_t home = (key * UINT64_C(0x9e3779b97f4a7c15)) >> 56;
    _Static_assert(SHC_RECORD_SITES == 1 << 8, "the hash has 8 bits");
    for (size_t probe = 0; probe < SITE_PROBES; probe++) {
        size_t place = (home + probe) % SHC_RECORD_SITES;
        uint64_t there = atomic_load_explicit(&recorder->site_keys[place], memory_order_relaxed);
        *is_there = there == key;
        if (there == key || there == 0) {
            return place;
        }
    }
    return home;
}

__attribute__((noinline)) static void add_site(shc_recorder *recorder, uint64_t key)
{
    shc_site site;
    shc_caller_describe(&site);
    pthread_mutex_lock(&recorder->lock);
    size_t place = find_site(recorder, key, &(bool){false});
    atomic_store_explicit(&recorder->site_keys[place], key, memory_order_relaxed);
    SHC_RECORDER_PUT(recorder->record->sites[place], site);
    pthread_mutex_unlock(&recorder->lock);
}

uint64_t shc_recorder_site(shc_recorder *recorder)
{
    return shc_recorder_site_at(recorder, shc_caller_key());
}

uint64_t shc_recorder_site_at(shc_recorder *recorder, uint64_t key)
{
    bool is_there;
    find_site(recorder, key, &is_there);
    if (!is_there) {
        add_site(recorder, key);
    }
    return key;
}

static uint64_t take_number(shc_recorder *recorder)
{
    if (recorder->is_shared) {
        return atomic_fetch_add_explicit(&recorder->calls, 1, memory_order_relaxed) + 1;
    }
    uint64_t number = atomic_load_explicit(&recorder->calls, memory_order_relaxed) + 1;
    atomic_store_explicit(&recorder->calls, number, memory_order_relaxed);
    return number;
}

uint64_t shc_recorder_log(shc_recorder *recorder, uint64_t comm_id, const shc_signature *signature,
                          uint64_t digest, uint64_t site, bool starts)
{
    uint64_t number = take_number(recorder);
    uint64_t now = shc_ticks();
    shc_call_entry *call = &recorder->record->calls[number % SHC_RECORD_CALLS];
    call->digest = SHC_SEAL_WRITING;
    atomic_signal_fence(memory_order_seq_cst);
    call->number = number;
    call->comm = comm_id;
    call->site = site;
    call->enqueued = now;
    call->started = starts ? now : 0;
    call->ended = 0;
    call->thread = shc_caller_thread();
    call->signature = *signature;
    call->sum = shc_call_sum(call, digest);
    atomic_signal_fence(memory_order_seq_cst);
    call->digest = digest;
    return number;
}

uint64_t shc_recorder_post(shc_recorder *recorder, shc_comm_entry *comm,
                           const shc_signature *signature, uint64_t digest, uint64_t site,
                           bool starts)
{
    uint64_t number = shc_recorder_log(recorder, comm->facts.id, signature, digest, site, starts);
    comm->tally.check = SHC_SEAL_WRITING;
    atomic_signal_fence(memory_order_seq_cst);
    comm->tally.posted = signature->sequence;
    comm->tally.digest = digest;
    atomic_signal_fence(memory_order_seq_cst);
    comm->tally.check = shc_tally_check(signature->sequence, digest);
    return number;
}
