/* A working directory for each test, and records in it. */
#ifndef SHC_TEST_SCRATCH_H
#define SHC_TEST_SCRATCH_H

#include <sys/types.h>

#include "diag/recorder/reader.h"
#include "diag/recorder/recorder.h"
#include "support/unit.h"

#define RECORDS "records" /* the SHC_DIR of every test */

/* Only to end a hang. */
#define PATIENCE_NS (60 * SHC_SECOND)

/* Each test then starts in an empty folder, which is removed if the test passes. */
void scratch_use(TCase *tests);

/* Ranks share a host if they have the same `host`. */
shc_identity identity_of(uint64_t job, int rank, uint64_t host);
shc_recorder *open_recorder(uint64_t job, int rank, uint64_t host);
shc_path path_of(const shc_recorder *recorder);

/* With all its calls. It lasts until the next is loaded. */
const shc_state *load(const shc_recorder *recorder);

void write_file(const char *path, const void *data, size_t bytes);
bool exists(const char *path);
size_t count_files(const char *pattern);

/* As fork(). The child is killed when the test ends, at the latest. */
pid_t start_child(void);
void kill_child(pid_t child);

/* Returns its exit status. */
int await_child(pid_t child);

void nap(uint64_t ns);

#define await(condition)                                                       \
    for (uint64_t until_ns_ = shc_now_ns() + PATIENCE_NS; !(condition);) {     \
        ck_assert_msg(shc_now_ns() < until_ns_, "never true: %s", #condition); \
        nap(SHC_MILLISECOND);                                                  \
    }

#endif
