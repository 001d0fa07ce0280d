# Programs that use CUDA as a user's does. They take the driver's names from the simulated one, but
# record no path to it, so the same binaries run on a real GPU.
LINK_DRIVER = -Wl,--push-state,--no-as-needed,test/cuda/sim/.libs/libcuda.so,--pop-state
USE_LIBS = test/cuda/use/libprogram.la test/libprocesses.la test/libranks.la libcore.la

check_LTLIBRARIES += test/cuda/use/libprogram.la
test_cuda_use_libprogram_la_SOURCES = \
	test/cuda/use/program.c test/cuda/use/program.h \
	test/cuda/use/work.c test/cuda/use/work.h

BUNDLED = \
	test/cuda/use/bench \
	test/cuda/use/cases \
	test/cuda/use/kernels \
	test/cuda/use/loading \
	test/cuda/use/probe \
	test/cuda/use/suites
check_PROGRAMS += $(BUNDLED)

test_cuda_use_bench_LDFLAGS = $(LINK_DRIVER)
test_cuda_use_bench_LDADD = $(USE_LIBS)
EXTRA_test_cuda_use_bench_DEPENDENCIES = $(SIM_CUDA)

test_cuda_use_cases_SOURCES = \
	test/cuda/use/arguments.c \
	test/cuda/use/cases.c test/cuda/use/cases.h \
	test/cuda/use/contexts.c \
	test/cuda/use/failures.c \
	test/cuda/use/ipc.c \
	test/cuda/use/streams.c
test_cuda_use_cases_LDFLAGS = $(LINK_DRIVER)
test_cuda_use_cases_LDADD = $(USE_LIBS)
EXTRA_test_cuda_use_cases_DEPENDENCIES = $(SIM_CUDA)

test_cuda_use_kernels_SOURCES = test/cuda/kernel_cases.c test/cuda/use/kernels.c
# It has no ranks, but its expectations end in a harness.
test_cuda_use_kernels_LDFLAGS = $(LINK_DRIVER) -Wl,--undefined=harness_fail
test_cuda_use_kernels_LDADD = test/kernel/libcompare.la $(USE_LIBS)
EXTRA_test_cuda_use_kernels_DEPENDENCIES = $(SIM_CUDA)

test_cuda_use_loading_LDADD = test/libprocesses.la test/libranks.la libcore.la

test_cuda_use_probe_LDFLAGS = $(LINK_DRIVER)
EXTRA_test_cuda_use_probe_DEPENDENCIES = $(SIM_CUDA)

test_cuda_use_suites_LDFLAGS = $(LINK_DRIVER)
test_cuda_use_suites_LDADD = test/engine/libcases.la test/model/libcases.la $(USE_LIBS)
EXTRA_test_cuda_use_suites_DEPENDENCIES = $(SIM_CUDA)

TESTS += test/cuda/use/bundle.sh test/cuda/use/cases.sh test/cuda/use/loading.sh
