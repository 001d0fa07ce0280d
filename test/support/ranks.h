/* Cases that are written once, as the program of one rank. Three harnesses run them: threads.c,
 * whose ranks are threads on simulated hosts, processes.c, whose ranks are children on this host,
 * and test/mpi/job.c, whose ranks are MPI processes.
 *
 * CHECK_ONLY=TEXT[|TEXT...] runs only those whose title, "CASE on LAYOUT:", contains one, and
 * CHECK_LAYOUTS="2 3,1,2" only those layouts. CHECK_MEMORY puts buffers on a GPU: see gpu.h. */
#ifndef SHC_TEST_RANKS_H
#define SHC_TEST_RANKS_H

#include <sys/types.h>

#include "base/error.h"
#include "shardcoll.h"
#include "support/gpu.h"
#include "support/layout.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

enum {
    STRANDS = 3
};

typedef struct test_rank {
    int rank;
    int ranks;
    const test_layout *layout;
    /* Which of the rank's threads this is; 0 is its first. A strand opens communicators with, and
     * meets, the same strand of the other ranks. */
    int strand;
} test_rank;

typedef struct rank_case {
    const char *name;
    void (*run)(const test_rank *self);
    unsigned on;                   /* its layouts */
    unsigned full_on;              /* more of them, under CHECK_FULL=1 */
    const char *(*obstacle)(void); /* if set, returns why the case cannot run here, or NULL */
    bool counts_wire_bytes;
    bool is_host_only; /* it is left out unless CHECK_MEMORY is host */
} rank_case;

/* Begins a row in a table of cases. The table ends with {0}. */
#define CASE(function) .name = #function, .run = function

enum {
    TITLE_BYTES = 160
};

bool check_is_full(void);
bool layout_is_wanted(const test_layout *layout);

/* Writes the case's title, and returns whether it should run on `layout`. */
bool case_is_wanted(const rank_case *test, const test_layout *layout, char title[TITLE_BYTES]);

/* Runs a case as one of its ranks, with the memory that CHECK_MEMORY gives that rank. */
void case_run(const rank_case *test, const test_rank *self);

/* ---- What each harness defines ---- */

shc_status harness_open(const test_rank *self, const shc_config *config, shc_comm **comm);
_Noreturn void harness_fail(const char *message);

/* A thread says which rank it works for. */
void harness_adopt(const test_rank *self);

/* An all-gather that does not involve the library. */
void rank_exchange(const test_rank *self, const void *send, void *recv, size_t bytes);

/* What the caller's host has sent to other hosts so far. */
uint64_t rank_wire_bytes(const test_rank *self);

/* ---- For cases ---- */

#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Creates a communicator of all ranks. `settings` may be NULL. */
shc_status rank_try_open(const test_rank *self, const char *const *settings, shc_comm **comm);

/* The same, but it must succeed, and the library must have found the layout's hosts. */
shc_comm *rank_open(const test_rank *self, const char *const *settings);

enum {
    SHORT_TIMEOUT_SECONDS = 2
};

shc_comm *rank_open_impatiently(const test_rank *self);

/* Collective. All but the absent rank pass what their call returned, which must be a timeout. */
void rank_expect_timeout(const test_rank *self, int absent, shc_status status);

/* Runs `body` on a fresh communicator for each value of SHC_ALGORITHM. `setting` may be NULL. */
void rank_try_algorithms(const test_rank *self, const char *setting,
                         void (*body)(const test_rank *self, shc_comm *comm));

/* Runs `body` on all STRANDS strands at once, and returns when all have. The caller is strand 0. */
void rank_run_strands(const test_rank *self, void (*body)(const test_rank *self, void *argument),
                      void *argument);

/* A barrier and a sum that do not involve the library. */
void rank_meet(const test_rank *self);
uint64_t rank_sum(const test_rank *self, uint64_t value);

void rank_sleep_ms(unsigned milliseconds);

/* Takes what fork() returned. Gives the exit status, or 128 plus the signal that ended it. */
int rank_wait_for_child(pid_t child);

/* Zeroed, and never NULL. */
void *rank_allocate(size_t bytes);
void *rank_allocate_aligned(size_t bytes); /* to 256 bytes */

/* A copy for the host to read and free, taken in the order of the rank's stream. */
void *rank_download(const void *buffer, size_t bytes);

/* Says what this rank is doing, for the message of a later failure. */
void rank_note(const char *format, ...) SHC_PRINTF(1, 2);

/* The same for one of many rounds. It lasts until the next communicator is opened. */
void rank_name_round(const char *name, uint64_t number);

/* Writes both, for a thread that takes over some of the work. */
void rank_write_notes(char *text, size_t bytes);

/* ---- Expectations. One that holds allocates nothing; one that fails ends the job. ---- */

_Noreturn void rank_fail(const char *file, int line, const char *format, ...) SHC_PRINTF(3, 4);
void rank_expect_status(const char *file, int line, const char *call, shc_status status,
                        shc_status expected, const char *const *words);

/* Whether `text` has `words` other than as part of a longer word: "bf16" does not mention "f16". */
bool mentions(const char *text, const char *words);

#define expect(condition, ...) ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, __VA_ARGS__))

#define expect_equal(got, wanted)                                                              \
    do {                                                                                       \
        long long got_ = (long long)(got);                                                     \
        long long wanted_ = (long long)(wanted);                                               \
        expect(got_ == wanted_, "%s is %lld, and not %s, %lld", #got, got_, #wanted, wanted_); \
    } while (0)

#define expect_ok(call) rank_expect_status(__FILE__, __LINE__, #call, (call), SHC_OK, NULL)

/* `call` must return `expected`, with an error text that mentions each of the further arguments. */
#define expect_error(call, expected, ...) \
    rank_expect_status(__FILE__, __LINE__, #call, (call), (expected), SETTINGS(__VA_ARGS__))

#endif
