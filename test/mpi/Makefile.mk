EXTRA_DIST += test/testbed test/support/hosts.sh test/mpi/gpt2.sh test/mpi/layouts.sh \
	test/bench-hosts.sh

if HAVE_MPI
TESTS += test/mpi/layouts.sh test/mpi/gpt2.sh

# It links the shared libraries, as a user's program does.
check_PROGRAMS += test/mpi/job
test_mpi_job_SOURCES = test/mpi/cases.c test/mpi/cases.h test/mpi/job.c
test_mpi_job_LDADD = test/engine/libcases.la test/model/libcases.la test/libranks.la \
	libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS)
endif
