# Cases are compiled once, and run by three harnesses: see test/support/ranks.h.
check_LTLIBRARIES += test/libranks.la test/libthreads.la test/libprocesses.la test/engine/libcases.la
test_libranks_la_SOURCES = test/support/allocations.c test/support/allocations.h \
	test/support/census.c test/support/census.h test/support/layout.c test/support/layout.h \
	test/support/meeting.c test/support/meeting.h \
	test/support/numbers.c test/support/numbers.h test/support/ranks.c test/support/ranks.h \
	test/support/wire.c test/support/wire.h test/support/gpu.h
if HAVE_CUDA
test_libranks_la_SOURCES += test/support/gpu.c
else
test_libranks_la_SOURCES += test/support/gpu_absent.c
endif
test_libranks_la_LIBADD = -ldl -lm
test_libthreads_la_SOURCES = test/support/fabric.c test/support/fabric.h \
	test/support/threads.c test/support/threads.h
test_libprocesses_la_SOURCES = test/support/processes.c test/support/processes.h
THREAD_LIBS = test/libthreads.la test/libranks.la $(UNIT_LIBS)

test_engine_libcases_la_SOURCES = test/engine/abort.c test/engine/absence.c \
	test/engine/arguments.c test/engine/arithmetic.c test/engine/cases.h test/engine/large.c \
	test/engine/messages.c \
	test/engine/mismatch.c test/engine/reference.c test/engine/reference.h test/engine/requests.c \
	test/engine/resources.c test/engine/results.c test/engine/rooted.c \
	test/engine/short_calls.c test/engine/split.c \
	test/engine/strands.c test/engine/trial.c test/engine/trial.h

check_PROGRAMS += test/engine/bootstrap test/engine/threads
TESTS += test/engine/bootstrap test/engine/threads
test_engine_bootstrap_LDADD = $(UNIT_LIBS)
test_engine_threads_LDADD = test/engine/libcases.la $(THREAD_LIBS)
