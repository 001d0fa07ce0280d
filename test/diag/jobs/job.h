/* What scenarios are made of. A scenario is one rank's part in a job that goes wrong, or seems to.
 * It only acts: the shell function of the same name judges what it has left in its folder. */
#ifndef SHC_TEST_DIAG_JOB_H
#define SHC_TEST_DIAG_JOB_H

#include "shardcoll_mpi.h"
#include "support/events.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define WARN_SOON "SHC_WARN_AFTER=1.5"
#define LABELLED(text) (&(shc_options){.size = sizeof(shc_options), .label = (text)})

#define TRY(call)                   \
    do {                            \
        shc_status tried_ = (call); \
        if (tried_ != SHC_OK) {     \
            return tried_;          \
        }                           \
    } while (0)

typedef struct scenario {
    const char *name;
    /* Returns its first failure. The harness then destroys its communicators, the newest first. */
    shc_status (*run)(void);
    const char *const *settings;
    bool ends_mpi; /* the ranks then exit, so it is the last of its launch */
} scenario;

#define SCENARIO(function) .name = #function, .run = function

/* Each ends with a row of zeros. */
extern const scenario mismatch_scenarios[];
extern const scenario deadlock_scenarios[];
extern const scenario death_scenarios[];
extern const scenario straggler_scenarios[];
extern const scenario network_scenarios[];
extern const scenario lifetime_scenarios[];
extern const scenario message_scenarios[];
extern const scenario random_scenarios[];
extern const scenario stream_scenarios[];

/* ---- Communicators (job.c). Failing to make one ends the job. ---- */

/* With the scenario's settings, for a communicator that it makes and destroys itself. */
shc_config config_named(const char *name);

shc_comm *open_world(void);

/* By shc_comm_split(). NULL for those that are not members. */
shc_comm *open_group(shc_comm *parent, const char *name, bool is_member);

/* By MPI_Comm_split() and shc_comm_create_mpi(), and named "KIND COLOR". */
shc_comm *open_from_mpi(const char *kind, int color);

/* Returns once all ranks are here, and adds the time to the file "started": nothing stalls before
 * it. */
void start_together(void);

/* Sums the members' numbers, and checks the result. */
shc_status sum_ranks(shc_comm *comm, const char *label);

/* Calls MPI_Finalize() with communicators open, and exits. The others join it there at the end of
 * the launch, so the scenario must be the last. */
_Noreturn void finalize_early(void);

/* Adds a line to the file "outcomes": rank, status, milliseconds since 1970, and error. */
void note_outcome(shc_status status);

#endif
