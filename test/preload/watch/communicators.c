/* Correct programs that make and free communicators in every way. */
#include <string.h>

#include "preload/watch/job.h"

/* A collective and a message on it. Its size is 0 for a rank that must not be a member. */
static void use(MPI_Comm comm, int size)
{
    EXPECT((comm == MPI_COMM_NULL ? 0 : size_of(comm)) == size);
    if (size > 0) {
        int rank = rank_in(comm);
        int value = rank;
        sum_ranks(comm);
        MPI_Sendrecv_replace(&value, 1, MPI_INT, (rank + 1) % size, 0, MPI_ANY_SOURCE, 0, comm,
                             MPI_STATUS_IGNORE);
        EXPECT((value + 1) % size == rank);
    }
}

static void use_and_free(MPI_Comm *comm, int size)
{
    use(*comm, size);
    if (size > 0) {
        MPI_Comm_free(comm);
    }
    EXPECT(*comm == MPI_COMM_NULL);
}

static void communicators_are_duplicated(void)
{
    MPI_Comm copies[3];
    MPI_Request requests[2];
    MPI_Comm_dup(MPI_COMM_WORLD, &copies[0]);
    MPI_Comm_dup_with_info(copies[0], MPI_INFO_NULL, &copies[1]);
    use_and_free(&copies[0], self.ranks);
    use_and_free(&copies[1], self.ranks);
    MPI_Comm_dup(MPI_COMM_SELF, &copies[0]);
    use_and_free(&copies[0], 1);

    /* Ranks learn of the two in different orders. */
    MPI_Comm_dup(MPI_COMM_WORLD, &copies[2]);
    MPI_Comm_idup(MPI_COMM_WORLD, &copies[0], &requests[0]);
    MPI_Comm_idup(copies[2], &copies[1], &requests[1]);
    MPI_Wait(&requests[self.rank % 2], MPI_STATUS_IGNORE);
    for (int is_done = 0; !is_done;) {
        MPI_Testall(2, requests, &is_done, MPI_STATUSES_IGNORE);
    }
    MPI_Barrier(copies[0]);
    for (int i = 0; i < 3; i++) {
        use_and_free(&copies[i], self.ranks);
    }
#if OMPI_MAJOR_VERSION >= 5
    MPI_Comm_idup_with_info(MPI_COMM_WORLD, MPI_INFO_NULL, &copies[0], &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    use_and_free(&copies[0], self.ranks);
#endif
}

static void communicators_are_split(void)
{
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, is_in_pair(), -self.rank, &part);
    if (is_in_pair()) { /* the parts make different calls */
        MPI_Barrier(part);
    }
    use_and_free(&part, is_in_pair() ? 2 : self.ranks - 2);
    MPI_Comm_split(MPI_COMM_WORLD, is_chosen() ? MPI_UNDEFINED : 7, 0, &part);
    use_and_free(&part, is_chosen() ? 0 : self.ranks - 1);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &part);
    use(part, size_of(part));
    MPI_Comm_disconnect(&part);
}

static void communicators_are_made_of_groups(void)
{
    MPI_Group world;
    MPI_Group pair;
    MPI_Group rest;
    MPI_Comm made[2];
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){rank_at(1), rank_at(0)}, &pair);
    MPI_Group_difference(world, pair, &rest);
    MPI_Comm_create(MPI_COMM_WORLD, pair, &made[0]);
    use_and_free(&made[0], is_in_pair() ? 2 : 0);
    MPI_Comm_create(MPI_COMM_WORLD, is_in_pair() ? pair : rest, &made[0]);
    use_and_free(&made[0], is_in_pair() ? 2 : self.ranks - 2);

    /* Only the members call this one. The same arguments twice make two communicators. */
    if (is_in_pair()) {
        MPI_Comm_create_group(MPI_COMM_WORLD, pair, 3, &made[0]);
        MPI_Comm_create_group(MPI_COMM_WORLD, pair, 3, &made[1]);
        MPI_Barrier(made[1]);
        use_and_free(&made[0], 2);
        use_and_free(&made[1], 2);
    }
    use(MPI_COMM_WORLD, self.ranks);
    MPI_Group_free(&rest);
    MPI_Group_free(&pair);
    MPI_Group_free(&world);
}

static void communicators_have_topologies(void)
{
    MPI_Comm made;
    MPI_Comm row;
    int rows = self.ranks / 2;
    MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){rows, 2}, (int[]){1, 0}, 1, &made);
    if (self.rank < 2 * rows) {
        MPI_Cart_sub(made, (int[]){0, 1}, &row);
        use_and_free(&row, 2);
    }
    use_and_free(&made, self.rank < 2 * rows ? 2 * rows : 0);
    MPI_Graph_create(MPI_COMM_WORLD, 2, (int[]){1, 2}, (int[]){1, 0}, 0, &made);
    use_and_free(&made, self.rank < 2 ? 2 : 0);
    MPI_Dist_graph_create(MPI_COMM_WORLD, is_chosen(), (int[]){0}, (int[]){1}, (int[]){1},
                          (int[]){1}, MPI_INFO_NULL, 0, &made);
    use_and_free(&made, self.ranks);
}

/* Open MPI does not synchronise in MPI_Comm_free, and many programs count on that. */
static void only_some_ranks_free_a_communicator(void)
{
    MPI_Comm first = open_group("first", true);
    MPI_Comm second = open_group("second", true);
    MPI_Comm third = open_group("third", true);
    use(first, self.ranks);
    if (is_chosen()) {
        MPI_Comm_free(&first);
    }
    MPI_Comm_free(is_chosen() ? &second : &third);
    use(MPI_COMM_WORLD, self.ranks);
    MPI_Comm_free(is_chosen() ? &third : &second);
}

static void a_communicator_is_freed_with_requests_pending(void)
{
    MPI_Comm comm = open_group("brief", true);
    MPI_Request requests[2];
    int got = -1;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &requests[0]);
    MPI_Issend(&self.rank, 1, MPI_INT, rank_after(self.rank, 1), 0, comm, &requests[1]);
    MPI_Comm_free(&comm);
    comm = open_group("successor", true);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    EXPECT(got == rank_after(self.rank, -1));
    use_and_free(&comm, self.ranks);
}

static int copy_inner(MPI_Comm outer, int key, void *unused, void *inner, void *copy,
                      int *is_copied)
{
    static MPI_Comm second;
    (void)outer;
    (void)key;
    (void)unused;
    *(MPI_Comm **)copy = &second;
    *is_copied = 1;
    return MPI_Comm_dup(*(MPI_Comm *)inner, &second);
}

static int free_inner(MPI_Comm outer, int key, void *inner, void *unused)
{
    (void)key;
    (void)unused;
    use(outer, self.ranks);
    use_and_free(inner, self.ranks);
    return MPI_SUCCESS;
}

/* A library keeps its own communicator in an attribute, so its calls come from inside others. */
static void callbacks_communicate_in_dup_and_free(void)
{
    int key;
    MPI_Comm copy;
    MPI_Comm outer = open_group("outer", true);
    MPI_Comm inner = open_group("inner", true);
    MPI_Comm_create_keyval(copy_inner, free_inner, &key, NULL);
    MPI_Comm_set_attr(outer, key, &inner);
    MPI_Comm_dup(outer, &copy);
    use_and_free(&outer, self.ranks);
    use_and_free(&copy, self.ranks);
    EXPECT(inner == MPI_COMM_NULL);
    MPI_Comm_free_keyval(&key);
}

static void communicators_keep_their_names(void)
{
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm comm = open_group(is_chosen() ? "mine" : "theirs", true);
    use(comm, self.ranks);
    MPI_Comm_get_name(comm, name, &length);
    EXPECT(strcmp(name, is_chosen() ? "mine" : "theirs") == 0);
    MPI_Comm_free(&comm);
}

/* More than a record has room for. The chosen rank has one more, so it runs out before the rest. */
static void hundreds_of_communicators_live_at_once(void)
{
    MPI_Comm own = open_group("own", is_chosen());
    MPI_Comm comms[200];
    for (int i = 0; i < COUNT_OF(comms); i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        use(comms[i], self.ranks);
    }
    for (int i = 0; i < COUNT_OF(comms); i++) {
        use_and_free(&comms[i], self.ranks);
    }
    use_and_free(&own, is_chosen());
}

const scenario communicator_scenarios[] = {
    {SCENARIO(communicators_are_duplicated)},
    {SCENARIO(communicators_are_split)},
    {SCENARIO(communicators_are_made_of_groups)},
    {SCENARIO(communicators_have_topologies)},
    {SCENARIO(only_some_ranks_free_a_communicator)},
    {SCENARIO(a_communicator_is_freed_with_requests_pending)},
    {SCENARIO(callbacks_communicate_in_dup_and_free)},
    {SCENARIO(communicators_keep_their_names)},
    {SCENARIO(hundreds_of_communicators_live_at_once)},
    {0},
};
