/* An MPI program that loads the simulated driver after MPI_Init(), and passes device memory to the
 * calls that SHC_ACCELERATE takes. Its default stream stands still all the while.
 *
 *     device LIBCUDA
 *
 * MPI_Pack() and MPI_Unpack() here stand for those of an MPI that is built for CUDA. */
#include <cuda.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define TEXT(name) #name
#define FIND(name) ((__typeof__(name) *)dlsym(driver, TEXT(name)))
#define require(condition) ((condition) ? (void)0 : give_up(__LINE__))

enum {
    BLOCK = 3000,
    MOST_RANKS = 4,
    BYTES = MOST_RANKS * BLOCK * sizeof(int)
};

static void *driver;
static bool (*copy)(void *to, const void *from, size_t bytes);
static int rank;
static int ranks;

static _Noreturn void give_up(int line)
{
    fprintf(stderr, "rank %d has failed at line %d\n", rank, line);
    _Exit(EXIT_FAILURE);
}

static size_t bytes_of(int count, MPI_Datatype type)
{
    int size;
    MPI_Type_size(type, &size);
    return (size_t)count * (size_t)size;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)
int PMPI_Pack(const void *from, int count, MPI_Datatype type, void *to, int room, int *at,
              MPI_Comm comm)
{
    (void)comm;
    require(*at == 0 && bytes_of(count, type) <= (size_t)room);
    return copy(to, from, bytes_of(count, type)) ? MPI_SUCCESS : MPI_ERR_BUFFER;
}

int PMPI_Unpack(const void *from, int bytes, int *at, void *to, int count, MPI_Datatype type,
                MPI_Comm comm)
{
    (void)comm;
    require(*at == 0 && bytes_of(count, type) <= (size_t)bytes);
    return copy(to, from, bytes_of(count, type)) ? MPI_SUCCESS : MPI_ERR_BUFFER;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)

/* Element i of a rank is 100 * i + rank. */
static void fill(int *buffer, int count)
{
    static int values[MOST_RANKS * BLOCK];
    for (int i = 0; i < count; i++) {
        values[i] = 100 * i + rank;
    }
    require(copy(buffer, values, (size_t)count * sizeof(int)));
}

static const int *fetch(const int *buffer)
{
    static int values[MOST_RANKS * BLOCK];
    require(copy(values, buffer, BYTES));
    return values;
}

static void expect_sums(const int *buffer, int first, int count)
{
    const int *values = fetch(buffer);
    for (int i = 0; i < count; i++) {
        require(values[i] == 100 * (first + i) * ranks + ranks * (ranks - 1) / 2);
    }
}

static void expect_blocks(const int *buffer)
{
    const int *values = fetch(buffer);
    for (int i = 0; i < ranks * BLOCK; i++) {
        require(values[i] == 100 * (i % BLOCK) + i / BLOCK);
    }
}

/* With no `send`, they are in place. */
static void make_calls(int *send, int *recv)
{
    const void *from = send != NULL ? send : MPI_IN_PLACE;
    int *input = send != NULL ? send : recv;
    int counts[MOST_RANKS] = {BLOCK, BLOCK, BLOCK, BLOCK};
    int offsets[MOST_RANKS] = {0, BLOCK, 2 * BLOCK, 3 * BLOCK};
    fill(input, ranks * BLOCK);
    MPI_Allreduce(from, recv, ranks * BLOCK, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect_sums(recv, 0, ranks * BLOCK);
    fill(input, ranks * BLOCK);
    MPI_Reduce_scatter_block(from, recv, BLOCK, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect_sums(recv, rank * BLOCK, BLOCK);

    fill(send != NULL ? send : recv + offsets[rank], BLOCK);
    MPI_Allgather(from, BLOCK, MPI_INT, recv, BLOCK, MPI_INT, MPI_COMM_WORLD);
    expect_blocks(recv);
    fill(recv, ranks * BLOCK);
    fill(send != NULL ? send : recv + offsets[rank], BLOCK);
    MPI_Allgatherv(from, BLOCK, MPI_INT, recv, counts, offsets, MPI_INT, MPI_COMM_WORLD);
    expect_blocks(recv);

    fill(input, ranks * BLOCK);
    MPI_Reduce_scatter(from, recv, counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect_sums(recv, rank * BLOCK, BLOCK);
}

static int *allocate_on_gpu(void)
{
    CUdeviceptr address;
    require(FIND(cuMemAlloc)(&address, BYTES) == CUDA_SUCCESS);
    return (int *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

int main(int argc, char **argv)
{
    static int pageable[MOST_RANKS * BLOCK];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(argc == 2 && ranks <= MOST_RANKS && (driver = dlopen(argv[1], RTLD_NOW)) != NULL);
    *(void **)&copy = dlsym(driver, "sim_network_copy");
    CUcontext context;
    int *pinned;
    _Atomic int *gate;
    require(FIND(cuInit)(0) == CUDA_SUCCESS &&
            FIND(cuDevicePrimaryCtxRetain)(&context, 0) == CUDA_SUCCESS &&
            FIND(cuCtxSetCurrent)(context) == CUDA_SUCCESS &&
            FIND(cuMemHostAlloc)((void **)&pinned, BYTES, 0) == CUDA_SUCCESS &&
            FIND(cuMemHostAlloc)((void **)&gate, sizeof *gate, 0) == CUDA_SUCCESS);
    int *first = allocate_on_gpu();
    int *second = allocate_on_gpu();
    *gate = 0;
    require(FIND(cuStreamWaitValue32)(NULL, (CUdeviceptr)(uintptr_t)gate, 1,
                                      CU_STREAM_WAIT_VALUE_GEQ) == CUDA_SUCCESS);
    make_calls(first, second);
    make_calls(NULL, first);
    make_calls(first, pageable);
    make_calls(pageable, first);
    make_calls(NULL, rank == 0 ? first : rank == 1 ? pinned : pageable);
    *gate = 1;
    MPI_Finalize();
    return EXIT_SUCCESS;
}
