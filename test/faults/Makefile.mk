EXTRA_DIST += test/faults/soak.sh

if HAVE_MPI
TESTS += test/faults/faults test/faults/soak.sh
check_PROGRAMS += test/faults/faults test/faults/soak

check_LTLIBRARIES += test/faults/libmix.la
test_faults_libmix_la_SOURCES = test/faults/holdings.c test/faults/holdings.h test/faults/mix.c \
	test/faults/mix.h test/faults/mix_call.c test/faults/mix_model.c test/support/numbers.c
test_faults_libmix_la_CFLAGS = $(AM_CFLAGS)

test_faults_soak_LDADD = test/faults/libmix.la libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS) -lm

# It links the library's objects, so that their allocations, and no others, can be made to fail.
test_faults_faults_SOURCES = test/faults/board.c test/faults/board.h test/faults/faults.c \
	test/faults/keeper.c test/faults/keeper.h test/faults/plan.c test/faults/plan.h \
	test/faults/rank.c test/faults/rank.h test/faults/run.c test/faults/run.h \
	test/faults/sabotage.c test/faults/strike.c test/faults/strike.h
test_faults_faults_CPPFLAGS = $(AM_CPPFLAGS) -DTESTBED_PATH='"$(abs_top_srcdir)/test/testbed"'
test_faults_faults_LDADD = test/faults/libmix.la $(libshardcoll_mpi_la_OBJECTS) libcore.la $(MPI_LIBS)
EXTRA_test_faults_faults_DEPENDENCIES = $(libshardcoll_mpi_la_OBJECTS)
test_faults_faults_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray \
	-Wl,--wrap=strdup,--wrap=open_memstream,--wrap=fallocate,--wrap=mmap,--wrap=pthread_create \
	-Wl,--wrap=shc_all_gather,--wrap=shc_comm_destroy
endif
