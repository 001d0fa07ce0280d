! The half of mixed.c that is in Fortran.
module mixed
    use, intrinsic :: iso_c_binding, only: c_int
    use mpi
    implicit none
    integer :: error
contains
    integer(c_int) function sum_in_fortran(comm, own) bind(c) result(total)
        integer(c_int), value :: comm, own
        call MPI_Allreduce(own, total, 1, MPI_INTEGER, MPI_SUM, comm, error)
    end function

    integer(c_int) function receive_in_fortran(comm, source) bind(c) result(received)
        integer(c_int), value :: comm, source
        call MPI_Recv(received, 1, MPI_INTEGER, source, 0, comm, MPI_STATUS_IGNORE, error)
    end function

    subroutine wait_in_fortran(request) bind(c)
        integer(c_int), value :: request
        call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    end subroutine

    integer(c_int) function duplicate_in_fortran(comm) bind(c) result(copy)
        integer(c_int), value :: comm
        call MPI_Comm_dup(comm, copy, error)
    end function

    subroutine free_in_fortran(comm) bind(c)
        integer(c_int), value :: comm
        call MPI_Comm_free(comm, error)
    end subroutine
end module
