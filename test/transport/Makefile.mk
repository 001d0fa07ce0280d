EXTRA_DIST += test/transport/direct.sh test/transport/two-nics.xml test/transport/ucx.sh

check_PROGRAMS += test/transport/letters
TESTS += test/transport/letters
test_transport_letters_LDADD = $(UNIT_LIBS)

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

if HAVE_CUDA
# The MPI transport is compiled in, so that it shares one core with the stand-in for UCX.
TESTS += test/transport/direct.sh
check_PROGRAMS += test/transport/direct
test_transport_direct_SOURCES = test/transport/direct.c test/transport/stand_in_mpi.c \
	test/transport/stand_in_ucx.c test/transport/stand_ins.c test/transport/stand_ins.h \
	test/mpi/job.c src/mpi/create.c src/mpi/finalize.c src/mpi/network.c
test_transport_direct_CPPFLAGS = $(AM_CPPFLAGS)
test_transport_direct_LDADD = test/engine/libcases.la test/model/libcases.la test/libranks.la \
	libcore.la $(SIM_CUDA) $(MPI_LIBS)
test_transport_direct_LDFLAGS = -no-install -export-dynamic
endif
endif
endif
