! As sum.c, in Fortran. BINDING picks mpif.h (1), the module mpi (2) or the module mpi_f08 (3). With
! an argument, it starts MPI with MPI_Init_thread.
program sum
#if BINDING == 2
    use mpi
#elif BINDING == 3
    use mpi_f08
#endif
    implicit none
#if BINDING == 1
    include 'mpif.h'
#endif
    integer :: rank, ranks, level, total, error

    if (command_argument_count() > 0) then
        call MPI_Init_thread(MPI_THREAD_FUNNELED, level, error)
    else
#if BINDING == 3
        call MPI_Init()
#else
        call MPI_Init(error)
#endif
    end if
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    call MPI_Allreduce(rank + 1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    if (total /= ranks * (ranks + 1) / 2) error stop 'wrong sum'
    if (rank == 0) print '(a, i0, a)', 'right on ', ranks, ' ranks'
    call MPI_Finalize(error)
end program
