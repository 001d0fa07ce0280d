/* A plain MPI program that tries the calls that the plugin can accelerate. A case is one rank's
 * function. A check that fails ends the job. */
#ifndef SHC_TEST_USE_JOB_H
#define SHC_TEST_USE_JOB_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum {
    MOST_RANKS = 16,
    LARGE_BYTES = 64 << 10, /* a call with a whole buffer of this size is never too small */
    START_BYTES = 8 << 20,  /* a derived communicator is accelerated once it has carried these */
    FILL = 0xa5
};

extern bool is_accelerating;

void expect(bool holds, const char *format, ...) __attribute__((format(printf, 2, 3)));

int rank_in(MPI_Comm comm);
int size_of(MPI_Comm comm);

/* The same bits on every rank. */
uint64_t noise(int rank, size_t index);

/* ---- Buffers, with guard bytes on both sides ---- */

typedef struct buffer {
    char *data;
    size_t bytes;
} buffer;

/* Each byte is FILL. */
buffer buffer_make(size_t bytes);
buffer buffer_copy(buffer original);

/* It checks the guards. */
void buffer_free(buffer used, const char *title);

void expect_same_bytes(const char *found, const char *wanted, size_t bytes, const char *title);

/* ---- Where a call runs ---- */

typedef enum route {
    ANYWHERE,
    ON_SHARDCOLL, /* unless acceleration is off */
    ON_MPI
} route;

/* These go round one call. route_end() returns whether it ran on shardcoll. */
void route_begin(MPI_Comm comm, const void *recv);
bool route_end(route wanted, const char *title);

/* Of all this process's calls. */
long route_count_accelerated(void);

/* ---- Checked calls. They return whether they ran on shardcoll. ---- */

bool try_sum(MPI_Comm comm, size_t bytes, route wanted);
void try_all_reductions(MPI_Comm comm, route wanted);
void try_both_gathers(MPI_Comm comm, route wanted);

/* ---- Cases ---- */

void every_accelerated_type_and_operator_is_right(void);
void reductions_of_any_count_are_right(void);
void other_types_and_operators_go_to_mpi(void);
void a_users_operator_goes_to_mpi(void);
void pairs_with_locations_go_to_mpi(void);

void gathers_of_any_count_and_placement_are_right(void);
void every_datatype_is_gathered(void);
void ranks_may_pass_different_datatypes(void);
void padded_structures_are_gathered(void);

void a_pending_send_keeps_moving(void);
void a_pending_receive_keeps_moving(void);
void derived_communicators_start_once_they_are_busy(void);
void attribute_callbacks_are_called_as_without_the_plugin(void);
void only_some_ranks_free_a_communicator(void);
void threads_use_different_communicators(void);
void short_lived_communicators_leak_nothing(void);

#endif
