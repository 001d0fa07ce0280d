/* A program in C that hands communicators, requests and messages to and from mixed.f90, whose calls
 * the plugin cannot see. With an argument, rank 1 ends with a maximum in place of a sum, in C. */
#include <mpi.h>
#include <stdio.h>

enum {
    COUNT = 1 << 14,
    ROUNDS = 100 /* MPI uses its handles again */
};

int sum_in_fortran(MPI_Fint comm, int value);
int receive_in_fortran(MPI_Fint comm, int source);
void wait_in_fortran(MPI_Fint request);
MPI_Fint duplicate_in_fortran(MPI_Fint comm);
void free_in_fortran(MPI_Fint comm);

static int rank;
static int ranks;
static int values[COUNT];

static int sum_in_c(MPI_Comm comm, int value, MPI_Op op)
{
    values[0] = value;
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, op, comm);
    return values[0];
}

static int count_faults_on(MPI_Comm comm)
{
    int previous = (rank + ranks - 1) % ranks;
    MPI_Request request;
    MPI_Isend(&rank, 1, MPI_INTEGER, (rank + 1) % ranks, 0, comm, &request);
    int faults = receive_in_fortran(MPI_Comm_c2f(comm), previous) != previous;
    wait_in_fortran(MPI_Request_c2f(request)); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
    faults += sum_in_fortran(MPI_Comm_c2f(comm), 2) != 2 * ranks;
    return faults + (sum_in_c(comm, 3, MPI_SUM) != 3 * ranks);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int faults = count_faults_on(MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Comm of_c;
        MPI_Comm of_fortran = MPI_Comm_f2c(duplicate_in_fortran(MPI_Comm_c2f(MPI_COMM_WORLD)));
        MPI_Comm_dup(MPI_COMM_WORLD, &of_c);
        faults += count_faults_on(of_c) + count_faults_on(of_fortran);
        free_in_fortran(MPI_Comm_c2f(of_c));
        MPI_Comm_free(&of_fortran);
    }
    faults = sum_in_c(MPI_COMM_WORLD, faults, argc > 1 && rank == 1 ? MPI_MAX : MPI_SUM);
    if (rank == 0) {
        printf("%s on %d ranks\n", faults == 0 ? "right" : "wrong", ranks);
    }
    return MPI_Finalize();
}
