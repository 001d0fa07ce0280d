/* Makes up the survey of a job, and judges it. */
#ifndef SHC_TEST_MOCK_H
#define SHC_TEST_MOCK_H

#include <json.h>

#include "diag/analysis/report.h"
#include "support/unit.h"

#define SECOND_NS UINT64_C(1000000000)
#define NOW_NS (1000 * SECOND_NS) /* a tick is a nanosecond */

enum {
    WORLD = 1 /* the id of "world" */
};

/* Each test has a process of its own, and so a job of its own. */
extern struct mock_job {
    shc_survey survey;
    uint64_t comm_count;
    /* Set by judge(). */
    shc_finding finding;
    char summary[SHC_SUMMARY_BYTES];
    char *details;
    char *dot;
    json_object *json;
} job;

/* Live ranks on hosts "node0" and so on, all in "world", which warns at 10 s and fails at 60 s. */
void start_job(int ranks, int ranks_per_host);

/* Each returns the id. The first makes one run, and the second as many as it takes. */
uint64_t add_comm(const char *name, int first, int stride, int count);
uint64_t add_comm_of(const char *name, const int *ranks, int count);
void set_flags(uint64_t comm, unsigned flags);

shc_state *state_of(int rank);
shc_state_head *head_of(int rank);
shc_comm_entry *entry_of(int rank, uint64_t comm);

/* Of f32, and summing where it reduces. */
shc_signature call_of(shc_call_kind kind, uint64_t count, const char *label);
shc_signature usual_call(void);

shc_call_entry *post(int rank, uint64_t comm, shc_signature call);
void end_calls(int rank, uint64_t comm);

/* Every member makes and ends this many usual calls. */
void agree(uint64_t comm, int calls);

/* Blocks the rank for 2 s in the last call that it posted. */
shc_stall *block(int rank, uint64_t comm);

/* Posts the usual call, and blocks in it. */
shc_stall *enter(int rank, uint64_t comm);

/* All members do, but for `absent`, which may be -1. */
void enter_all_but(int absent, uint64_t comm);

/* Leaves only the rank's latest calls in its record. */
void keep_calls(int rank, size_t count);

/* Returns its key. */
uint64_t add_site(int rank, const char *function, const char *file, int line);

/* `functions` ends with NULL. */
shc_stack *add_stack(int rank, shc_thread_state state, const char *const *functions);

/* Leaves a placeholder, which node0 has tried to reach. */
void silence(int rank, shc_source source);
void drop(int rank);

/* Analyses and reports, and checks what holds for every report. Ranks may change in between. */
shc_verdict judge(void);

bool has_words(const char *text, const char *words);

/* The value at a JSON pointer, as text without quotes; or "absent". */
const char *json_at(const char *pointer);

/* Ascending ranks, as "1 2 3". */
const char *list_of(const shc_ranks *ranks);

#define assert_verdict(expected, ranks)                                      \
    do {                                                                     \
        ck_assert_msg(judge() == SHC_VERDICT_##expected, "%s", job.summary); \
        ck_assert_str_eq(list_of(&job.finding.culprits), ranks);             \
    } while (0)

#define assert_says(text, words) \
    ck_assert_msg(has_words(text, words), "no \"%s\" in: %.1500s", words, text)

#endif
