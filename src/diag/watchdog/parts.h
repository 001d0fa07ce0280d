/* What the files of the watchdog share. */
#ifndef SHC_DIAG_WATCHDOG_PARTS_H
#define SHC_DIAG_WATCHDOG_PARTS_H

#include <pthread.h>

#include "base/error.h"
#include "diag/analysis/analysis.h"
#include "diag/watchdog/lifeline.h"
#include "diag/watchdog/station.h"
#include "diag/watchdog/watchdog.h"

/* A communicator's contacts, on their way to the watchdog's thread. */
typedef struct shc_roster {
    shc_contact *contacts;
    size_t count;
    shc_contact next;
    bool is_unreachable; /* the answer: no lifeline to `next` can be had */
    /* Each side sets it when it is done, and the second frees the roster. It publishes the answer.
     */
    _Atomic bool is_released;

    const shc_lifeline *lifeline;
    uint64_t deadline_ns;
    struct shc_roster *link;
} shc_roster;

void shc_roster_release(shc_roster *roster);

/* Any rank may start an inquiry, and only one must report. So an inquirer says in its state that it
 * leads, and one that sees another leader gives way. Of two that meet, the higher rank steps down
 * first, unless it is already reporting. */
typedef enum shc_duty {
    SHC_DUTY_NONE,
    SHC_DUTY_INQUIRING,
    SHC_DUTY_REPORTING,
    SHC_DUTY_DETAILING /* a warning, which must not hold up worse news. It no longer leads. */
} shc_duty;

struct shc_watchdog {
    shc_station station; /* first, so that its callbacks find the rest */

    /* These never change. */
    shc_recorder *recorder;
    _Atomic(const shc_sentence *) *sentence;
    void (*wake)(void *context);
    void *context;
    char interface[sizeof(((shc_settings *)0)->interface)];
    char report_path[SHC_PATH_BYTES]; /* or "" */
    pthread_t thread;

    /* The rank's threads', under the lock of all watchdogs. */
    shc_contact contact;
    bool has_tried_network;
    bool has_stopped;
    char trouble[SHC_ERROR_BYTES];
    shc_watchdog *next;

    /* From the rank to the thread. Each store is followed by a ring of the switchboard. */
    _Atomic(shc_roster *) new_rosters; /* publishes them */
    _Atomic uint64_t alert_ns;
    _Atomic bool wants_will;
    _Atomic bool is_stopping;

    /* From the thread to the rank. They publish nothing. */
    _Atomic shc_duty duty;
    _Atomic uint64_t looked_ns; /* when an inquiry last looked at this rank */

    /* The thread's. */
    shc_roster *rosters;
    shc_lifelines lifelines;
    struct shc_errand *errands;
    shc_sentence *sentences;
    shc_few_ranks losses;
    bool is_in_haste;      /* a rank has just died, and its launcher will soon kill this one */
    uint64_t inquiry_ns;   /* when to start its own, or 0 */
    uint64_t pulse_ns;     /* when the next is due */
    uint64_t serve_ns;     /* by when its errands and lifelines need another look */
    uint32_t warned;       /* as in a state, */
    uint64_t warned_epoch; /* while this stall lasts */
};

/* service.c: the thread's body. */
void *shc_watchdog_thread(void *argument);

/* service.c: acts on a report, and makes the latest sentence due. */
void shc_watchdog_heed(shc_watchdog *watchdog, const shc_notice *notice, bool must_spread);
void shc_watchdog_release(shc_watchdog *watchdog);

/* inquiry.c: surveys the job, and reports if there is cause. Returns false if it gave way. */
bool shc_inquire(shc_watchdog *watchdog);

/* publish.c: writes the report, and tells every rank. It adds sites and stacks to the survey. */
void shc_publish(shc_watchdog *watchdog, shc_survey *survey, const shc_finding *finding,
                 uint32_t depth);

#endif
