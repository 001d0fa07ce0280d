/* The diagnostics, for the calls of another library such as MPI or NCCL: a guest. A process's
 * guests share one rank, and its record and watchdog.
 *
 * A guest's threads block where we cannot reach them. So they only say what they wait for, and a
 * monitor thread times the waits, alerts the watchdog, and carries out its sentence. */
#ifndef SHC_GUEST_GUEST_H
#define SHC_GUEST_GUEST_H

#include "base/settings.h"
#include "diag/recorder/caller.h"
#include "diag/watchdog/contact.h"

#define SHC_FAULT_EXIT_STATUS 86

/* The settings of a preloaded process. `is_threaded` is the default of SHC_THREADED. */
SHC_PRIVATE shc_status shc_guest_settings(shc_settings *settings, bool is_threaded);

typedef struct shc_guest_config {
    const shc_settings *settings;
    uint64_t job; /* random, and the same on all ranks that start together */
    int rank;     /* in the job */
    bool spans_networks;
} shc_guest_config;

/* Each start that succeeds needs a stop. While one guest runs, another gets the rank and the job of
 * the first, as `contact` tells. */
SHC_PRIVATE shc_status shc_guest_start(const shc_guest_config *config, shc_contact *contact);

/* Its circles are closed and its waiters idle. After the last, the rank has left the job. */
SHC_PRIVATE void shc_guest_stop(void);

/* The rest is for a guest that has started. */

/* As shc_watchdog_join(), where the caller is `contacts[own]`. */
SHC_PRIVATE shc_status shc_guest_meet(shc_contact *contacts, size_t count, size_t own);

/* For its flows. */
SHC_PRIVATE shc_record *shc_guest_record(void);

/* How many the record has had. */
SHC_PRIVATE uint64_t shc_guest_calls(void);

/* The key of the place to which a call of the program's returns. */
SHC_PRIVATE uint64_t shc_guest_site(const void *return_address);

/* The same without a look into thread-local storage, for a thread that has kept its `caller`. */
SHC_PRIVATE shc_caller *shc_guest_caller(void);
SHC_PRIVATE uint64_t shc_guest_site_of(shc_caller *caller, const void *return_address);

/* Says that the rank will make no more calls. */
SHC_PRIVATE void shc_guest_finish(void);

/* Says that the program is ending the job, with this thread's error text as the reason. */
SHC_PRIVATE void shc_guest_note_abort(int exit_status);

/* Has the job surveyed now. Returns whether it has had a fault by the time `patience_ns` has
 * passed. With SHC_ON_FAULT=abort, the process then ends instead. */
SHC_PRIVATE bool shc_guest_await_verdict(uint64_t patience_ns);

/* As shc_watchdog_excuse(). */
SHC_PRIVATE void shc_guest_excuse(void);

/* Has the job surveyed. Unless `patience_ns` is 0, it waits until surveys have ceased, so that a
 * fault that nobody is stalled by still ends this process. */
SHC_PRIVATE void shc_guest_survey(uint64_t patience_ns);

/* Reports that `own` disagrees with a peer's call, when the records of the two do not show that,
 * and waits for the verdict. `subject` follows the word "about". */
SHC_PRIVATE void shc_guest_dispute(const char *subject, shc_signature own, uint64_t site, int peer,
                                   shc_signature theirs);

#endif
