USE_SUITES = test/preload/use/accelerate.sh test/preload/use/start.sh
EXTRA_DIST += $(USE_SUITES) test/preload/use/plugin.sh

# These need more than `make check` does, so .ci/programs and .ci/ompi5 run them.
EXTRA_DIST += test/preload/use/programs.sh test/preload/use/scripts.py \
	test/preload/use/unwatched.sh test/preload/use/mixed.c test/preload/use/mixed.f90 \
	test/preload/use/sum.F90 test/preload/use/versions.sh

if HAVE_MPI
TESTS += $(USE_SUITES)

check_PROGRAMS += test/preload/use/job test/preload/use/linked test/preload/use/mismatch \
	test/preload/use/sum

# All but `linked` link only MPI. See routes.c for what this one exports.
test_preload_use_job_SOURCES = test/preload/use/communicators.c test/preload/use/gathers.c \
	test/preload/use/job.c test/preload/use/job.h test/preload/use/leaks.c \
	test/preload/use/reductions.c test/preload/use/routes.c
test_preload_use_job_LDADD = $(MPI_LIBS) -ldl
test_preload_use_job_LDFLAGS = -export-dynamic
test_preload_use_mismatch_LDADD = $(MPI_LIBS)
test_preload_use_sum_LDADD = $(MPI_LIBS)
test_preload_use_linked_LDADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS)

if HAVE_CUDA
check_PROGRAMS += test/preload/use/device
test_preload_use_device_LDADD = $(MPI_LIBS) -ldl
test_preload_use_device_LDFLAGS = -export-dynamic
EXTRA_test_preload_use_device_DEPENDENCIES = $(SIM_CUDA)
endif
endif
