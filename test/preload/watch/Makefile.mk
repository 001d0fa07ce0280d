WATCH_SUITES = test/preload/watch/correct.sh test/preload/watch/hangs.sh \
	test/preload/watch/deadlocks.sh test/preload/watch/mismatches.sh \
	test/preload/watch/corners.sh test/preload/watch/stragglers.sh
EXTRA_DIST += $(WATCH_SUITES) test/preload/watch/jobs.sh

if HAVE_MPI
TESTS += $(WATCH_SUITES)

# It links only MPI. Reports are checked for its lines, and a tail call would leave none.
check_PROGRAMS += test/preload/watch/job
test_preload_watch_job_SOURCES = test/preload/watch/collectives.c \
	test/preload/watch/collectives.h test/preload/watch/communicators.c test/preload/watch/corners.c \
	test/preload/watch/datatypes.c test/preload/watch/deadlocks.c test/preload/watch/hangs.c \
	test/preload/watch/job.c test/preload/watch/job.h test/preload/watch/lateness.c \
	test/preload/watch/messages.c test/preload/watch/mismatches.c test/preload/watch/processes.c \
	test/preload/watch/random.c test/preload/watch/stragglers.c test/support/events.c \
	test/support/events.h
test_preload_watch_job_CFLAGS = $(AM_CFLAGS) -g -fno-optimize-sibling-calls
test_preload_watch_job_LDADD = $(MPI_LIBS)
endif
