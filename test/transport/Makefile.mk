EXTRA_DIST += test/transport/two-nics.xml test/transport/ucx.sh

if HAVE_UCX
check_PROGRAMS += test/transport/environment
TESTS += test/transport/environment
test_transport_environment_LDADD = $(UNIT_LIBS)

if HAVE_MPI
TESTS += test/transport/ucx.sh
check_PROGRAMS += test/transport/bare
test_transport_bare_SOURCES = test/transport/bare.c test/transport/cases.c test/transport/cases.h
test_transport_bare_LDADD = test/engine/libcases.la test/model/libcases.la test/libranks.la \
	libcore.la
endif
endif
