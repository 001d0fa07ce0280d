check_LTLIBRARIES += test/model/libcases.la
test_model_libcases_la_SOURCES = test/model/abort.c test/model/cases.h test/model/gathers.c \
	test/model/gradients.c test/model/layout.c test/model/misuse.c test/model/toy.c \
	test/model/toy.h test/model/training.c test/model/host_copy.c test/model/policies.c \
	test/model/random.c test/model/random.h test/model/reports.c test/model/scaling.c \
	test/model/scatter.c test/model/sharing.c test/model/slices.c test/model/stages.c \
	test/model/forecast.c

check_PROGRAMS += test/model/threads
TESTS += test/model/threads
test_model_threads_LDADD = test/model/libcases.la $(THREAD_LIBS)

check_PROGRAMS += test/model/copy_places
TESTS += test/model/copy_places
test_model_copy_places_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
