/* Runs jobs into faults, several side by side, since they mostly wait.
 *
 *   faults                         the suite; CHECK_FULL=1 for its long form
 *   faults FIRST [LAST]            those seeds; a single one shows all that its ranks printed
 *   faults SWEEP [FIRST [LAST]]    those runs of a sweep, or all
 *   faults sabotage                shows that the harness can fail */
#include "config.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults/keeper.h"
#include "faults/run.h"
#include "support/ranks.h"

enum {
    AT_ONCE = 6,
    SHORT_SEEDS = 16,
    FULL_SEEDS = 200,
    FULL_SWEEP_RUNS = 60, /* of several hundred */
    MOST_RUNS = 2000,
    STRETCH_KIB = 2048
};

/* Tours in which the Nth allocation fails, or the Nth descriptor or stretch of addresses, for every
 * N. */
typedef struct sweep {
    const char *name;
    const char *layout;
    plan_fault fault;
    plan_span span;
    unsigned runs; /* 0 for as many as the tour has allocations */
    unsigned short_runs;
    bool uses_mpi;
} sweep;

static const sweep sweeps[] = {
    {"one-allocation", "2", FAULT_ALLOCATIONS, SPAN_BRIEF, 0, 12, false},
    {"all-allocations", "2", FAULT_ALLOCATIONS, SPAN_FOR_GOOD, 0, 12, false},
    {"descriptors", "2", FAULT_DESCRIPTORS, SPAN_FOR_GOOD, 14, 6, false},
#if !SANITIZED
    {"addresses", "2", FAULT_ADDRESS_SPACE, SPAN_FOR_GOOD, 32, 6, false},
#endif
#ifdef HAVE_UCX
    {"one-allocation-ucx", "2,1", FAULT_ALLOCATIONS, SPAN_BRIEF, 0, 6, false},
    {"all-allocations-ucx", "2,1", FAULT_ALLOCATIONS, SPAN_FOR_GOOD, 0, 6, false},
    {"descriptors-ucx", "2,1", FAULT_DESCRIPTORS, SPAN_FOR_GOOD, 48, 6, false},
#endif
#if defined(HAVE_UCX) && !SANITIZED
    {"addresses-ucx", "2,1", FAULT_ADDRESS_SPACE, SPAN_FOR_GOOD, 96, 6, false},
#endif
    {"one-allocation-mpi", "1,1", FAULT_ALLOCATIONS, SPAN_BRIEF, 0, 0, true},
    {"all-allocations-mpi", "1,1", FAULT_ALLOCATIONS, SPAN_FOR_GOOD, 0, 0, true},
};

static plan plans[MOST_RUNS];
static outcome *outcomes; /* shared with the children */
static int tests;
static int failures;

static void run_all(size_t count)
{
    fflush(stdout);
    for (size_t i = 0; i < count; i++) {
        if (i >= AT_ONCE) {
            wait(NULL);
        }
        outcomes[i] = (outcome){.result = RUN_BAD, .text = "the harness itself has failed"};
        if (fork() == 0) {
            static outcome own;
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run_plan(plans[i], &own);
            outcomes[i] = own;
            _exit(EXIT_SUCCESS);
        }
    }
    while (wait(NULL) > 0) {
    }
}

static void comment(const char *text)
{
    for (const char *line = text; *line != '\0';) {
        const char *end = strchrnul(line, '\n');
        printf("# %.*s\n", (int)(end - line), line);
        line = end + (*end != '\0');
    }
}

static void report(bool passes, const char *title, const outcome *o)
{
    bool skips = o->result == RUN_SKIPPED;
    failures += !passes && !skips;
    printf("%s %d - %s%s%s\n", passes || skips ? "ok" : "not ok", ++tests, title,
           skips ? " # SKIP " : "", skips ? o->text : "");
}

static void explain(const outcome *o, const char *sweep_name, unsigned long number, bool in_full)
{
    printf("# after %.1f s: %s\n", o->seconds, o->text[0] != '\0' ? o->text : "all is right");
    if (in_full || o->result == RUN_BAD) {
        comment(o->details);
        printf("# Replay it with: test/faults/faults %s%s%lu\n", sweep_name,
               sweep_name[0] != '\0' ? " " : "", number);
    }
}

/* Of the runs with that fault, or of all. */
static void summarise(size_t count, plan_fault fault)
{
    int results[RUN_RESULTS] = {0};
    int runs = 0;
    int keepers = 0;
    int recoveries = 0;
    int repeats = 0;
    double seconds = 0;
    for (size_t i = 0; i < count; i++) {
        if (fault == FAULT_NONE || plans[i].fault == fault) {
            runs++;
            results[outcomes[i].result]++;
            keepers += outcomes[i].kept_mappings > 0;
            recoveries += outcomes[i].has_recovered;
            repeats += outcomes[i].was_repeated;
            seconds = outcomes[i].seconds > seconds ? outcomes[i].seconds : seconds;
        }
    }
    if (runs > 0) {
        printf("# %-11s %4d runs: %d right, %d with errors, %d with the victim crashed by another "
               "library, %d bad; %d started afresh; MPI kept memory in %d; %d repeated; at most "
               "%.1f s to the end\n",
               fault == FAULT_NONE ? "in all" : plan_fault_name(fault), runs, results[RUN_RIGHT],
               results[RUN_ERROR], results[RUN_FOREIGN], results[RUN_BAD], recoveries, keepers,
               repeats, seconds);
    }
}

static void run_seeds(unsigned long first, unsigned long last)
{
    size_t count = shc_min(last - first + 1, MOST_RUNS);
    for (size_t i = 0; i < count; i++) {
        plans[i] = plan_draw(first + i);
    }
    run_all(count);
    for (size_t i = 0; i < count; i++) {
        char title[256];
        int used = snprintf(title, sizeof title, "seed %lu: ", first + i);
        plan_describe(&plans[i], title + used, sizeof title - (size_t)used);
        report(outcomes[i].result != RUN_BAD, title, &outcomes[i]);
        explain(&outcomes[i], "", first + i, count == 1);
    }
    for (plan_fault fault = 0; count > 1 && fault <= FAULT_NONE; fault++) {
        summarise(count, fault);
    }
}

static size_t count_runs(const sweep *s)
{
    if (s->runs > 0) {
        return s->runs;
    }
    plans[0] = plan_tour(s->layout, s->uses_mpi, s->fault, s->span, UINT32_MAX);
    run_all(1);
    if (outcomes[0].result != RUN_RIGHT && outcomes[0].result != RUN_SKIPPED) {
        report(false, "a tour with no fault", &outcomes[0]);
        explain(&outcomes[0], s->name, UINT32_MAX, true);
    }
    return shc_max(outcomes[0].allocations, 1);
}

/* At most `most` runs, spread evenly. */
static void run_sweep(const sweep *s, size_t first, size_t end, size_t most)
{
    size_t count = shc_min(end - first, most);
    unsigned unit = s->fault == FAULT_ADDRESS_SPACE ? STRETCH_KIB : 1;
    for (size_t i = 0; i < count; i++) {
        unsigned number = (unsigned)(first + i * (end - first) / count);
        plans[i] = plan_tour(s->layout, s->uses_mpi, s->fault, s->span, number * unit);
        plans[i].victim = (int)number % plans[i].ranks;
    }
    run_all(count);
    bool passes = true;
    for (size_t i = 0; i < count; i++) {
        passes &= outcomes[i].result != RUN_BAD;
        if (outcomes[i].result == RUN_BAD || most == MOST_RUNS) {
            printf("# %u:\n", plans[i].amount / unit);
            explain(&outcomes[i], s->name, plans[i].amount / unit, count == 1);
        }
    }
    char title[64];
    snprintf(title, sizeof title, "the sweep %s", s->name);
    report(passes, title, &outcomes[0]);
    summarise(count, FAULT_NONE);
}

static void run_sabotage(void)
{
    static const struct {
        plan_sabotage sabotage;
        bool protects;
        const char *title;
        const char *finding;
    } cases[] = {
        {SABOTAGE_WRONG_DATA, true, "one wrong bit is found", "wrong data: shc_all_gather"},
        {SABOTAGE_LATE_WRITE, false, "a late write is found", "a buffer was touched"},
        {SABOTAGE_LATE_WRITE, true, "a late write crashes", "crashed in or after shc_comm_destroy"},
        {SABOTAGE_HANG, true, "a hang is found", "a hang: "},
        {SABOTAGE_MAPPING, true, "a mapping is found", "mappings of shared memory are left"},
        {SABOTAGE_DESCRIPTOR, true, "a descriptor is found", "descriptors are left"},
        {SABOTAGE_FILE, true, "a file in /dev/shm is found", "/dev/shm/sabotage is left"},
        {SABOTAGE_SYSTEM_V, true, "a segment of System V is found", "System V is left"},
    };
    for (size_t i = 0; i < SHC_COUNT_OF(cases); i++) {
        plans[i] = plan_tour("2", false, FAULT_NONE, SPAN_FOR_GOOD, 0);
        plans[i].sabotage = cases[i].sabotage;
        plans[i].protects = cases[i].protects;
        plans[i].deadline_seconds =
            cases[i].sabotage == SABOTAGE_HANG ? 1 : plans[i].deadline_seconds;
    }
    run_all(SHC_COUNT_OF(cases));
    for (size_t i = 0; i < SHC_COUNT_OF(cases); i++) {
        const outcome *o = &outcomes[i];
        bool passes = o->result == RUN_BAD && strstr(o->text, cases[i].finding) != NULL;
        report(passes, cases[i].title, o);
        comment(passes ? "" : o->text);
        comment(passes ? "" : o->details);
    }
}

/* It only draws the plans, so the short form has it too. */
static void check_coverage(void)
{
    bool is_met[FAULT_NONE][PATHS] = {0};
    bool meets_creation[FAULT_NONE] = {0};
    for (uint64_t seed = 1; seed <= FULL_SEEDS; seed++) {
        plan p = plan_draw(seed);
        is_met[p.fault][plan_path_of(&p)] = true;
        meets_creation[p.fault] |= p.step == 0;
    }
    bool passes = true;
    for (plan_fault fault = 0; fault < FAULT_NONE; fault++) {
        for (plan_path path = 0; path < PATHS; path++) {
            if (plan_is_possible(fault, path) && !(is_met[fault][path] && meets_creation[fault])) {
                printf("# %s is not covered%s\n", plan_fault_name(fault), plan_path_name(path));
                passes = false;
            }
        }
    }
    report(passes, "the seeds have each fault on each transport, and in a first creation",
           &(outcome){.result = RUN_RIGHT});
}

static void run_suite(void)
{
    const char *full = getenv("CHECK_FULL");
    bool is_full = full != NULL && strcmp(full, "1") == 0;
    run_sabotage();
    check_coverage();
    run_seeds(1, is_full ? FULL_SEEDS : SHORT_SEEDS);
    for (const sweep *s = sweeps; s < sweeps + SHC_COUNT_OF(sweeps); s++) {
        if (is_full || s->short_runs > 0) {
            run_sweep(s, 0, count_runs(s), is_full ? FULL_SWEEP_RUNS : s->short_runs);
        }
    }
}

/* Reads FIRST [LAST]. */
static bool read_range(char **words, unsigned long *first, unsigned long *last)
{
    for (int i = 0; words[i] != NULL; i++) {
        if (i == 2 || words[i][0] == '\0' || words[i][strspn(words[i], "0123456789")] != '\0') {
            return false;
        }
    }
    *first = strtoul(words[0], NULL, 10);
    *last = words[1] != NULL ? strtoul(words[1], NULL, 10) : *first;
    return *first <= *last && *last - *first < MOST_RUNS;
}

static bool run_chosen(char **words)
{
    unsigned long first;
    unsigned long last;
    for (const sweep *s = sweeps; s < sweeps + SHC_COUNT_OF(sweeps); s++) {
        if (strcmp(words[0], s->name) == 0 &&
            (words[1] == NULL || read_range(words + 1, &first, &last))) {
            run_sweep(s, words[1] != NULL ? first : 0, words[1] != NULL ? last + 1 : count_runs(s),
                      MOST_RUNS);
            return true;
        }
    }
    if (strcmp(words[0], "sabotage") == 0) {
        run_sabotage();
    } else if (read_range(words, &first, &last)) {
        run_seeds(first, last);
    }
    return tests > 0;
}

int main(int argc, char **argv)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (argc == 3 && strcmp(argv[1], "--rank") == 0 && rank != NULL) {
        board *b = board_map(argv[2]);
        return b != NULL ? keeper_run(b, (int)strtol(rank, NULL, 10)) : EXIT_FAILURE;
    }
    outcomes = mmap(NULL, MOST_RUNS * sizeof *outcomes, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcomes == MAP_FAILED) {
        perror("mmap");
        return EXIT_FAILURE;
    }
    if (argc == 1) {
        run_suite();
    } else if (!run_chosen(argv + 1)) {
        fprintf(stderr, "usage: faults [sabotage | [SWEEP] [FIRST [LAST]]], for at most %d runs\n",
                MOST_RUNS);
        return 2;
    }
    printf("1..%d\n", tests);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
