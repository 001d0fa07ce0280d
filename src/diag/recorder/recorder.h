/* Writes a rank's record. It knows nothing of who calls it. Any thread may, but calls that concern
 * one communicator must not overlap each other, and no calls unless it `is_shared`. */
#ifndef SHC_DIAG_RECORDER_H
#define SHC_DIAG_RECORDER_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "diag/recorder/caller.h"
#include "diag/recorder/folder.h"
#include "diag/survey.h"

typedef struct shc_recorder {
    shc_record *record;
    int fd;
    shc_identity identity;
    shc_path root;
    bool is_in_folder; /* if not, the record is in memory that dies with the process */
    uint64_t first_ticks;
    uint64_t first_ns;
    struct shc_recorder *next; /* among this process's */

    bool is_shared; /* calls may be recorded at once. It is set for good, while none is being. */

    /* These publish nothing. */
    _Atomic uint64_t calls;
    _Atomic uint64_t stalls;
    _Atomic uint64_t site_keys[SHC_RECORD_SITES];

    pthread_mutex_t lock; /* for changes of those keys, and for the rest */
    bool comm_is_open[SHC_RECORD_COMMS];
    size_t next_comm;
} shc_recorder;

/* `identity` has all but its process. If no file can be made under `dir`, the record is kept in
 * memory, `is_in_folder` is false, and the error text says why. */
SHC_PRIVATE shc_status shc_recorder_open(const shc_identity *identity, const char *dir,
                                         shc_recorder **result);

/* Removes the host's records if all its ranks have ended well. */
void shc_recorder_tidy(const shc_recorder *recorder);

/* Says that the rank has left, if it has not exited, tidies, and frees the recorder. */
SHC_PRIVATE void shc_recorder_close(shc_recorder *recorder);

/* Writes `value` and its seal over a part of the record. Of two that overlap, the second is lost.
 */
void shc_recorder_put(void *part, const void *value, size_t bytes);
#define SHC_RECORDER_PUT(part, value) shc_recorder_put(&(part), &(value), sizeof(part))

void shc_recorder_pulse(shc_recorder *recorder);
void shc_recorder_set_life(shc_recorder *recorder, shc_life life, int exit_status);
void shc_recorder_set_failure(shc_recorder *recorder, shc_status status, const char *error);

/* ---- Communicators ---- */

/* Fills in the runs of `facts` from its members, which are ascending. */
void shc_facts_set_members(shc_comm_facts *facts, const int *ranks, int count);

/* NULL if the record has no room. The communicator then goes unrecorded. */
SHC_PRIVATE shc_comm_entry *shc_recorder_add_comm(shc_recorder *recorder,
                                                  const shc_comm_facts *facts);
void shc_recorder_remove_comm(shc_recorder *recorder, shc_comm_entry *comm);

/* Any thread may call this. It pairs with nothing: only readers of the file care. */
static inline void shc_recorder_fail_comm(shc_comm_entry *comm)
{
    __atomic_store_n(&comm->tally.failed, 1, __ATOMIC_RELAXED);
}

static inline bool shc_recorder_has_failed(const shc_comm_entry *comm)
{
    return __atomic_load_n(&comm->tally.failed, __ATOMIC_RELAXED) != 0;
}

/* With NULL, the stall is over. That of a failed communicator stays as it is. */
void shc_recorder_set_stall(shc_comm_entry *comm, const shc_stall *stall);

/* ---- Calls ---- */

/* The key of the calling thread's place in the program. Only a new place takes a lock. */
SHC_PRIVATE uint64_t shc_recorder_site(shc_recorder *recorder);

/* The same, when shc_caller_key() is known. */
uint64_t shc_recorder_site_at(shc_recorder *recorder, uint64_t key);

/* Returns the call's number. A call that nothing is ahead of `starts` at once. */
SHC_PRIVATE uint64_t shc_recorder_post(shc_recorder *recorder, shc_comm_entry *comm,
                                       const shc_signature *signature, uint64_t digest,
                                       uint64_t site, bool starts);

/* The same, for a call that is not in its communicator's sequence. */
uint64_t shc_recorder_log(shc_recorder *recorder, uint64_t comm_id, const shc_signature *signature,
                          uint64_t digest, uint64_t site, bool starts);

/* NULL once it has left the ring. */
static inline shc_call_entry *shc_recorder_call(const shc_recorder *recorder, uint64_t number)
{
    bool is_there =
        number != 0 &&
        atomic_load_explicit(&recorder->calls, memory_order_relaxed) - number < SHC_RECORD_CALLS;
    return is_there ? &recorder->record->calls[number % SHC_RECORD_CALLS] : NULL;
}

static inline void shc_recorder_start(const shc_recorder *recorder, uint64_t number)
{
    shc_call_entry *call = shc_recorder_call(recorder, number);
    if (call != NULL && call->started == 0) {
        call->started = shc_ticks();
    }
}

/* For a call of shc_recorder_log(). */
static inline void shc_recorder_end_logged(const shc_recorder *recorder, uint64_t number)
{
    shc_call_entry *call = shc_recorder_call(recorder, number);
    if (call != NULL) {
        call->ended = shc_ticks();
    }
}

static inline void shc_recorder_end(const shc_recorder *recorder, shc_comm_entry *comm,
                                    uint64_t number)
{
    shc_recorder_end_logged(recorder, number);
    comm->tally.ended++;
}

#endif
