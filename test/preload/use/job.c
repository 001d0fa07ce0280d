/* Runs cases, and prints "done: NAME" for each that all ranks have passed.
 *
 *     job single|multiple [CASE...]
 *
 * That is the level of threading. With no CASE, it runs all the quick ones. */
#include "preload/use/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GUARD_BYTES = 4096
};

bool is_accelerating;

void expect(bool holds, const char *format, ...)
{
    if (holds) {
        return;
    }
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "failed on rank %d: %s\n", rank_in(MPI_COMM_WORLD), text);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int rank_in(MPI_Comm comm)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

int size_of(MPI_Comm comm)
{
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

uint64_t noise(int rank, size_t index)
{
    uint64_t bits = (index * MOST_RANKS + (uint64_t)rank + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return bits ^ bits >> 32;
}

/* ---- Buffers ---- */

buffer buffer_make(size_t bytes)
{
    char *whole = malloc(bytes + 2 * GUARD_BYTES);
    if (whole == NULL) {
        abort();
    }
    memset(whole, FILL, bytes + 2 * GUARD_BYTES);
    return (buffer){whole + GUARD_BYTES, bytes};
}

buffer buffer_copy(buffer original)
{
    buffer copy = buffer_make(original.bytes);
    memcpy(copy.data, original.data, original.bytes);
    return copy;
}

void buffer_free(buffer used, const char *title)
{
    char guard[GUARD_BYTES];
    memset(guard, FILL, sizeof guard);
    expect(memcmp(used.data - GUARD_BYTES, guard, GUARD_BYTES) == 0 &&
               memcmp(used.data + used.bytes, guard, GUARD_BYTES) == 0,
           "%s: it wrote outside a buffer", title);
    free(used.data - GUARD_BYTES);
}

void expect_same_bytes(const char *found, const char *wanted, size_t bytes, const char *title)
{
    if (memcmp(found, wanted, bytes) != 0) {
        size_t i = 0;
        while (found[i] == wanted[i]) {
            i++;
        }
        expect(false, "%s: byte %zu of %zu is %#hhx, not %#hhx", title, i, bytes, found[i],
               wanted[i]);
    }
}

/* ---- Cases ---- */

typedef enum need {
    NOTHING,
    ACCELERATION,
    THREADS,
    NAMING /* it is slow */
} need;

#define CASE(function, needs)      \
    {                              \
#function, function, needs \
    }

static const struct {
    const char *name;
    void (*run)(void);
    need needs;
} cases[] = {
    CASE(every_accelerated_type_and_operator_is_right, ACCELERATION),
    CASE(reductions_of_any_count_are_right, NOTHING),
    CASE(other_types_and_operators_go_to_mpi, NOTHING),
    CASE(a_users_operator_goes_to_mpi, NOTHING),
    CASE(pairs_with_locations_go_to_mpi, NOTHING),
    CASE(gathers_of_any_count_and_placement_are_right, NOTHING),
    CASE(every_datatype_is_gathered, NOTHING),
    /* Open MPI's ranks can choose different algorithms for these. */
    CASE(ranks_may_pass_different_datatypes, ACCELERATION),
    CASE(padded_structures_are_gathered, NOTHING),
    CASE(a_pending_send_keeps_moving, NOTHING),
    CASE(a_pending_receive_keeps_moving, NOTHING),
    CASE(derived_communicators_start_once_they_are_busy, NOTHING),
    CASE(attribute_callbacks_are_called_as_without_the_plugin, NOTHING),
    CASE(only_some_ranks_free_a_communicator, NOTHING),
    CASE(threads_use_different_communicators, THREADS),
    CASE(short_lived_communicators_leak_nothing, NAMING),
};

static bool is_among(const char *name, char **names)
{
    while (*names != NULL && strcmp(*names, name) != 0) {
        names++;
    }
    return *names != NULL;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: job single|multiple [CASE...]\n", stderr);
        return 2;
    }
    int required = strcmp(argv[1], "multiple") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided;
    MPI_Init_thread(&argc, &argv, required, &provided);
    expect(provided == required, "MPI does not give that level of threading");
    expect(size_of(MPI_COMM_WORLD) <= MOST_RANKS, "there are too many ranks");
    const char *setting = getenv("SHC_ACCELERATE");
    is_accelerating = setting != NULL && strcmp(setting, "1") == 0;

    const bool is_there[] = {[NOTHING] = true,
                             [ACCELERATION] = is_accelerating,
                             [THREADS] = provided == MPI_THREAD_MULTIPLE,
                             [NAMING] = false};
    bool is_first = rank_in(MPI_COMM_WORLD) == 0;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (argc > 2 ? is_among(cases[i].name, argv + 2) : is_there[cases[i].needs]) {
            cases[i].run();
            MPI_Barrier(MPI_COMM_WORLD);
            if (is_first) {
                printf("done: %s\n", cases[i].name);
                fflush(stdout);
            }
        }
    }
    if (is_first) {
        printf("accelerated: %ld\n", route_count_accelerated());
    }
    return MPI_Finalize();
}
