/* What scenarios of the plugin are made of. A scenario is one rank's part in a plain MPI program,
 * which knows nothing of shardcoll. The shell function of the same name judges what it leaves. */
#ifndef SHC_TEST_WATCH_JOB_H
#define SHC_TEST_WATCH_JOB_H

#include <mpi.h>

#include "support/events.h"

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(Name) MPI_##Name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(Name) MPIX_##Name##_init
#endif

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define EXPECT(condition) \
    ((condition) ? (void)0 : give_up("%s:%d: expected %s", __FILE__, __LINE__, #condition))

enum {
    MOST_RANKS = 8,
    LARGE_COUNT = 1 << 18, /* of ints: no transport sends that many before the receive is posted */
    LATE_MS = 2500         /* long enough for the plugin to prove a deadlock, if it sees one */
};

typedef struct scenario {
    const char *name;
    void (*run)(void);
} scenario;

#define SCENARIO(function) .name = #function, .run = function

/* Each ends with a row of zeros. */
extern const scenario hang_scenarios[];
extern const scenario deadlock_scenarios[];
extern const scenario mismatch_scenarios[];
extern const scenario straggler_scenarios[];
extern const scenario lateness_scenarios[];
extern const scenario collective_scenarios[];
extern const scenario datatype_scenarios[];
extern const scenario message_scenarios[];
extern const scenario communicator_scenarios[];
extern const scenario process_scenarios[];
extern const scenario corner_scenarios[];
extern const scenario random_scenarios[];

/* Of LARGE_COUNT each, for data whose values do not matter. */
extern int large_send[];
extern int large_recv[];

/* The rank that is `steps` further round the ring of all ranks. */
static inline int rank_after(int rank, int steps)
{
    return (rank + steps + self.ranks) % self.ranks;
}

/* How far this rank comes after the chosen one: 0 for that one, 1 for the next, and so on. */
static inline int own_place(void)
{
    return rank_after(self.rank, -self.chosen);
}

static inline int rank_at(int place)
{
    return rank_after(self.chosen, place);
}

/* The chosen rank and the next are a pair. */
static inline bool is_in_pair(void)
{
    return own_place() < 2;
}

static inline int partner(void)
{
    return rank_at(1 - own_place());
}

int rank_in(MPI_Comm comm);
int size_of(MPI_Comm comm);

/* A named part of the world, in the world's order. MPI_COMM_NULL for those that are not members. */
MPI_Comm open_group(const char *name, bool is_member);

/* Sums the members' numbers, and checks the result. */
void sum_ranks(MPI_Comm comm);

/* One int on MPI_COMM_WORLD, which is the sender's rank. The receiver checks that. */
void send_rank(int to, int tag);
void receive_rank(int from, int tag);

/* Zeros in the file "buffer-RANK", which shows after the job whether anything wrote to them. */
void *map_buffer(size_t bytes);

#endif
