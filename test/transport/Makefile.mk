EXTRA_DIST += test/transport/two-nics.xml test/transport/ucx.sh

if HAVE_MPI
if HAVE_UCX
TESTS += test/transport/ucx.sh
check_PROGRAMS += test/transport/bare
test_transport_bare_SOURCES = test/transport/bare.c test/transport/cases.c test/transport/cases.h
test_transport_bare_LDADD = test/engine/libcases.la test/model/libcases.la test/libranks.la \
	libcore.la
endif
endif
