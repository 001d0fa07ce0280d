/* A survey: what is known of each rank of a job at about one moment. It comes from the watchdogs of
 * a live job, or from the files of a dead one, and is all that the analysis sees.
 *
 * What the two parsers put here has been checked: enums are in range, ranks are below
 * SHC_MOST_RANKS, runs fit their communicator's size, and texts end in a NUL and are printable.
 * Parts that were empty or torn are all zeros. Ranks may still contradict each other. */
#ifndef SHC_DIAG_SURVEY_H
#define SHC_DIAG_SURVEY_H

#include "diag/record.h"

/* How a state was come by, best first. From SHC_SOURCE_MUTE on, it has only `head.identity`'s
 * rank, token, host and host name, and the fields that say what was tried. */
typedef enum shc_source {
    SHC_SOURCE_ITSELF,      /* its watchdog answered */
    SHC_SOURCE_FILE,        /* its record was read */
    SHC_SOURCE_FAREWELL,    /* it sent this to a neighbour as it left or exited */
    SHC_SOURCE_MUTE,        /* its host took the connection, but it did not speak: it is frozen */
    SHC_SOURCE_REFUSED,     /* its host refused: it has ended, or a firewall is in the way */
    SHC_SOURCE_UNREACHABLE, /* its host did not answer */
    SHC_SOURCE_END
} shc_source;

typedef enum shc_process_state {
    SHC_PROCESS_UNKNOWN,
    SHC_PROCESS_ALIVE,
    SHC_PROCESS_STOPPED, /* by a signal or a debugger */
    SHC_PROCESS_GONE,
    SHC_PROCESS_END
} shc_process_state;

typedef enum shc_thread_state {
    SHC_THREAD_COMPUTING,
    SHC_THREAD_BLOCKED,
    SHC_THREAD_STOPPED,
    SHC_THREAD_UNKNOWN, /* it was not looked at, and has only the program's own frames */
    SHC_THREAD_END
} shc_thread_state;

enum {
    SHC_MOST_STACKS = 64, /* different ones, of one rank */
    SHC_MOST_STACK_FRAMES = 48
};

/* The stack of one or more threads of a rank. */
typedef struct shc_stack {
    uint32_t state;
    uint32_t threads;     /* how many have it */
    int32_t thread;       /* the first of them */
    uint32_t first_frame; /* in the rank's `frames`: the program's own, then the innermost */
    uint32_t frame_count;
    char thread_name[20];
    char blocked_in[32]; /* a system call, such as "futex" or "read" */
    char problem[96];    /* why frames are missing, or "" */
} shc_stack;

typedef struct shc_state_head {
    uint32_t source;
    uint32_t process;
    uint32_t warned; /* 1 << verdict, for each that was warned of while its stall has lasted */
    int32_t leader;  /* the rank that it has promised the next report to, or -1 */
    uint64_t calls;  /* how many it has made in all */
    uint64_t lacks_flows;
    shc_identity identity;
    shc_pulse pulse;
    shc_presence presence;
    shc_few_ranks losses;
    shc_few_ranks silences;
    shc_few_ranks stragglers;
    shc_phase phase;
    /* The host that failed to reach it, and where that tried, as "198.18.0.3:40211". They are set
     * too in a state that came by way of another host after that. */
    char tried_from[72];
    char tried_from_address[48];
    char tried_at[96];
    shc_failure failure;
} shc_state_head;

/* It owns its arrays. */
typedef struct shc_state {
    shc_state_head head;
    shc_comm_entry *comms; /* a tally's `digest` counts only if its `check` fits */
    shc_call_entry *calls; /* the latest, oldest first */
    shc_site *sites;
    shc_stack *stacks; /* computing ones first */
    shc_site *frames;
    shc_flow *flows; /* by peer */
    size_t comm_count;
    size_t call_count;
    size_t site_count;
    size_t stack_count;
    size_t frame_count;
    size_t flow_count;
} shc_state;

typedef struct shc_survey {
    shc_state *states; /* once it is sorted: by rank, one for each */
    size_t count;
    size_t capacity;
    /* The job is over. Failed communicators then count, as they stood when they failed, and that a
     * process is gone proves nothing: only `losses` and an exit do. */
    bool is_past;
} shc_survey;

static inline bool shc_state_is_known(const shc_state *state)
{
    return state->head.source < SHC_SOURCE_MUTE;
}

static inline int shc_state_rank(const shc_state *state)
{
    return state->head.identity.rank;
}

/* Each gives NULL if there is none. */
SHC_PRIVATE const shc_comm_entry *shc_state_comm(const shc_state *state, uint64_t id);
SHC_PRIVATE const shc_site *shc_state_site(const shc_state *state, uint64_t key);
const shc_flow *shc_state_flow(const shc_state *state, int peer);

/* A time of that rank in nanoseconds since 1970, by its host's clock. 0 stays 0. */
SHC_PRIVATE uint64_t shc_state_unix_ns(const shc_state *state, uint64_t ticks);

SHC_PRIVATE void shc_state_free(shc_state *state);

/* Takes over *state, even on failure. */
SHC_PRIVATE shc_status shc_survey_add(shc_survey *survey, shc_state *state);

/* Sorts by rank. Of several states of one rank, the one from the best source stays. */
SHC_PRIVATE void shc_survey_sort(shc_survey *survey);

/* In a sorted survey. NULL if the rank is not there. */
SHC_PRIVATE shc_state *shc_survey_find(const shc_survey *survey, int rank);

SHC_PRIVATE void shc_survey_free(shc_survey *survey);

#endif
