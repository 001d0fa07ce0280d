NCCL_SUITES = test/preload/nccl/jobs.sh test/preload/nccl/libraries.sh
EXTRA_DIST += $(NCCL_SUITES) test/preload/nccl/rank.sh

if HAVE_NCCL
TESTS += $(NCCL_SUITES)

# Stand-ins with the real libraries' names. Without -rpath, libtool would make no shared library.
STAND_INS = test/preload/nccl/libnccl.la test/preload/nccl/libcuda.la
STAND_IN_CFLAGS = $(AM_CFLAGS) -fvisibility=default
check_LTLIBRARIES += $(STAND_INS) test/preload/nccl/scenarios.la
test_preload_nccl_libcuda_la_SOURCES = test/preload/nccl/stand_in_cuda.c \
	test/preload/nccl/stand_in.h
test_preload_nccl_libcuda_la_CFLAGS = $(STAND_IN_CFLAGS)
test_preload_nccl_libcuda_la_LDFLAGS = -version-number 1 -rpath /nowhere
test_preload_nccl_libnccl_la_SOURCES = test/preload/nccl/stand_in_nccl.c
test_preload_nccl_libnccl_la_CFLAGS = $(STAND_IN_CFLAGS)
test_preload_nccl_libnccl_la_LDFLAGS = -version-number 2 -rpath /nowhere
test_preload_nccl_libnccl_la_LIBADD = test/preload/nccl/libcuda.la

# The scenarios, as a program and as a module. Reports are checked for their lines.
NCCL_SCENARIOS = test/preload/nccl/correct.c test/preload/nccl/faulty.c test/preload/nccl/job.c \
	test/preload/nccl/job.h test/support/events.c
NCCL_SCENARIO_CFLAGS = $(AM_CFLAGS) -g -fno-optimize-sibling-calls
check_PROGRAMS += test/preload/nccl/job test/preload/nccl/loader
test_preload_nccl_job_SOURCES = $(NCCL_SCENARIOS)
test_preload_nccl_job_CFLAGS = $(NCCL_SCENARIO_CFLAGS)
test_preload_nccl_job_LDFLAGS = -no-install
test_preload_nccl_job_LDADD = $(STAND_INS)
test_preload_nccl_scenarios_la_SOURCES = $(NCCL_SCENARIOS)
test_preload_nccl_scenarios_la_CFLAGS = $(NCCL_SCENARIO_CFLAGS) -DAS_MODULE
test_preload_nccl_scenarios_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_preload_nccl_scenarios_la_LIBADD = $(STAND_INS)
test_preload_nccl_loader_LDADD = -ldl

check_PROGRAMS += test/preload/nccl/real
test_preload_nccl_real_LDADD = -ldl

if HAVE_MPI
check_PROGRAMS += test/preload/nccl/with_mpi
test_preload_nccl_with_mpi_LDFLAGS = -no-install
test_preload_nccl_with_mpi_LDADD = $(STAND_INS) $(MPI_LIBS)
endif
endif
