/* A rank's watchdog: a sleeping thread that answers other watchdogs, looks into a stall when it is
 * alerted, and passes on verdicts. It reads its rank only through the record, calls nothing of the
 * program's, and shares no lock with it but malloc's. */
#ifndef SHC_DIAG_WATCHDOG_H
#define SHC_DIAG_WATCHDOG_H

#include "diag/recorder/recorder.h"
#include "diag/watchdog/contact.h"

typedef struct shc_watchdog shc_watchdog;

/* A verdict that ends the job. It lasts as long as the watchdog.
 *
 * All ranks get it before it is due on any. So none exits before the report is out, and none gets
 * it so late that it has since made new communicators. */
typedef struct shc_sentence {
    _Atomic uint64_t due_ns; /* it only falls, and publishes nothing */
    shc_status status;
    bool must_spread; /* some ranks cannot be told over the channel */
    char summary[SHC_SUMMARY_BYTES];
    struct shc_sentence *earlier;
} shc_sentence;

typedef struct shc_watchdog_config {
    const shc_settings *settings;
    uint64_t job;
    int rank;
    const char *host_name;
    bool spans_networks; /* as in shc_watchdog_contact() */
    /* The watchdog stores each sentence here, with release. It calls `wake` when it makes one due.
     */
    _Atomic(const shc_sentence *) *sentence;
    void (*wake)(void *context);
    void *context;
} shc_watchdog_config;

/* It fails only for want of memory, a descriptor or a thread. Lesser trouble is kept for
 * shc_watchdog_join(). */
shc_status shc_watchdog_start(const shc_watchdog_config *config, shc_watchdog **result);

/* The rank has left the job. A report that is under way is finished first. Returns false if that
 * takes too long, as on a file system that hangs: what its config points to must then stay for
 * good. NULL is allowed. */
bool shc_watchdog_stop(shc_watchdog *watchdog);

/* The process is ending with that status. exit() says so by itself, and _exit() does not. */
void shc_watchdogs_exit(int status);

shc_recorder *shc_watchdog_recorder(const shc_watchdog *watchdog);
uint64_t shc_watchdog_cpu_ns(const shc_watchdog *watchdog);

/* For other ranks. It listens beyond loopback only once a communicator `spans_networks`. */
shc_contact shc_watchdog_contact(shc_watchdog *watchdog, bool spans_networks);

/* Tells it of a communicator's ranks, which have all started theirs, and waits a moment for a
 * lifeline to `contacts[next]`. It takes over `contacts`. An error means that the diagnostics are
 * impaired, and the job can run on. */
shc_status shc_watchdog_join(shc_watchdog *watchdog, shc_contact *contacts, size_t count,
                             size_t next);

/* Asks for an inquiry, unless one has looked at this rank since that time. It never blocks. */
void shc_watchdog_alert(shc_watchdog *watchdog, uint64_t since_ns);

/* If all the rank's communicators are SHC_COMM_FREED, tells other hosts that its end would be no
 * death. That holds until it joins another. It never blocks. */
void shc_watchdog_excuse(shc_watchdog *watchdog);

/* When an inquiry last looked at this rank, or 0 while it leads one itself. */
uint64_t shc_watchdog_looked_ns(const shc_watchdog *watchdog);

#endif
