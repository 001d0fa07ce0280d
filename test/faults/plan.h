/* What one run does: where its ranks are, and which fault strikes whom, and when. */
#ifndef SHC_TEST_PLAN_H
#define SHC_TEST_PLAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PLAN_MOST_RANKS = 8
};

typedef enum plan_ground {
    GROUND_ONE_HOST,
    GROUND_LOOPBACK, /* hosts that SHC_HOST makes of one */
    GROUND_TEST_HOSTS
} plan_ground;

/* How a job starts, and what joins its hosts. */
typedef enum plan_path {
    PATH_ONE_HOST,
    PATH_UCX, /* with no MPI, as on one host */
    PATH_UCX_FROM_MPI,
    PATH_MPI,
    PATHS
} plan_path;

typedef enum plan_fault {
    FAULT_KILL,
    FAULT_STOP,
    FAULT_ABORT,
    FAULT_ALLOCATIONS,   /* the library's own fail, after `amount` more */
    FAULT_ADDRESS_SPACE, /* RLIMIT_AS leaves `amount` KiB */
    FAULT_DESCRIPTORS,   /* RLIMIT_NOFILE leaves `amount` */
    FAULT_CUT,
    FAULT_DROP, /* `amount` percent of the packets */
    FAULT_NONE
} plan_fault;

typedef enum plan_span {
    SPAN_BRIEF, /* `span_ms`, or one allocation */
    SPAN_UNTIL_NOTICED,
    SPAN_FOR_GOOD
} plan_span;

/* What a library must never do. With these, the harness shows that it would notice. */
typedef enum plan_sabotage {
    SABOTAGE_NONE,
    SABOTAGE_WRONG_DATA,
    SABOTAGE_LATE_WRITE,
    SABOTAGE_HANG,
    SABOTAGE_MAPPING,
    SABOTAGE_DESCRIPTOR,
    SABOTAGE_FILE,
    SABOTAGE_SYSTEM_V
} plan_sabotage;

typedef struct plan { // NOLINT(*.Padding): the fields are in the order in which they are read
    uint64_t seed;
    plan_ground ground;
    const char *layout; /* the ranks of each host, as in "3,1,2"; only for the director */
    int ranks;
    int hosts[PLAN_MOST_RANKS]; /* by rank */
    bool starts_with_mpi;
    bool moves_with_mpi; /* or else with UCX, if there are several hosts */
    int algorithm;
    bool is_tour; /* and not random steps */
    bool retries; /* these three are as in mix.h */
    bool aborts;
    bool protects;

    plan_fault fault;
    plan_span span;
    unsigned span_ms;
    unsigned amount;
    int victim;
    uint64_t step;     /* before which the fuse is lit; 0 is the first creation */
    bool ends_at_step; /* so that the fault meets the destruction of everything */
    unsigned fuse_us;

    plan_sabotage sabotage;
    unsigned timeout_seconds;
    unsigned connect_timeout_seconds;
    unsigned deadline_seconds; /* a longer call is a hang */
} plan;

plan plan_draw(uint64_t seed);

/* A tour with a fault from its start, on that layout. Only MPI needs test hosts for it. */
plan plan_tour(const char *layout, bool uses_mpi, plan_fault fault, plan_span span,
               unsigned amount);

/* Whether the fault is one that the job must ride out. */
bool plan_is_harmless(const plan *p);

/* Whether the victim gets an error of its own, and lives to tell the others. */
bool plan_is_private(const plan *p);

/* Whether that rank is not expected to come to an end. */
bool plan_dooms(const plan *p, int rank);

/* Whether the survivors of a failure are to go on with a new communicator. */
bool plan_recovers(const plan *p);

plan_path plan_path_of(const plan *p);

/* Whether this build can have that fault there. */
bool plan_is_possible(plan_fault fault, plan_path path);

const char *plan_path_name(plan_path path);
const char *plan_algorithm(const plan *p);
const char *plan_fault_name(plan_fault fault);
void plan_describe(const plan *p, char *text, size_t capacity);

#endif
