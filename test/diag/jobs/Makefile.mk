JOB_SUITES = test/diag/jobs/mismatches.sh test/diag/jobs/deadlocks.sh test/diag/jobs/deaths.sh \
	test/diag/jobs/stragglers.sh test/diag/jobs/networks.sh test/diag/jobs/random.sh \
	test/diag/jobs/lifetimes.sh test/diag/jobs/records.sh test/diag/jobs/large.sh \
	test/diag/jobs/messages.sh
EXTRA_DIST += $(JOB_SUITES) test/diag/jobs/jobs.sh test/diag/jobs/streams.sh \
	test/support/scenarios.sh

if HAVE_MPI
TESTS += $(JOB_SUITES)

# It links the shared libraries, as a user's program does. Reports are checked for its lines, and a
# tail call would leave none.
check_PROGRAMS += test/diag/jobs/job
test_diag_jobs_job_SOURCES = test/diag/jobs/deadlocks.c test/diag/jobs/deaths.c \
	test/diag/jobs/job.c test/diag/jobs/job.h test/diag/jobs/lifetimes.c test/diag/jobs/messages.c \
	test/diag/jobs/mismatches.c test/diag/jobs/networks.c test/diag/jobs/program.c \
	test/diag/jobs/program.h test/diag/jobs/random.c test/diag/jobs/stragglers.c \
	test/support/events.c test/support/events.h test/support/numbers.c
test_diag_jobs_job_CFLAGS = $(AM_CFLAGS) -g -fno-optimize-sibling-calls
test_diag_jobs_job_LDADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS) -lm

if HAVE_CUDA
# The same harness, with the simulated driver and the scenarios that need it.
TESTS += test/diag/jobs/streams.sh
check_PROGRAMS += test/diag/jobs/streams
test_diag_jobs_streams_SOURCES = test/diag/jobs/job.c test/diag/jobs/streams.c test/support/events.c
test_diag_jobs_streams_CFLAGS = $(test_diag_jobs_job_CFLAGS) -DWITH_STREAMS
test_diag_jobs_streams_LDADD = $(test_diag_jobs_job_LDADD) $(SIM_CUDA)
endif
endif
