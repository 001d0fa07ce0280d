if HAVE_CUDA
# The kernels' own source, compiled for the host. It needs no C++ library, so C programs link it.
check_LTLIBRARIES += test/cuda/sim/libkernels.la
test_cuda_sim_libkernels_la_SOURCES = \
	test/cuda/sim/block.hpp \
	test/cuda/sim/kernels.cpp test/cuda/sim/kernels.h
test_cuda_sim_libkernels_la_CXXFLAGS = -std=c++17 -O2 -fno-exceptions -fno-rtti \
	-fvisibility=hidden -ffp-contract=off -Wall -Wextra -Wshadow
test_cuda_sim_libkernels_la_LIBADD = -lm

check_PROGRAMS += test/cuda/kernels
TESTS += test/cuda/kernels
test_cuda_kernels_SOURCES = \
	test/cuda/kernel_cases.c test/cuda/kernel_cases.h \
	test/cuda/kernels.c
test_cuda_kernels_LDADD = test/cuda/sim/libkernels.la test/kernel/libcompare.la libcore.la

TESTS += test/cuda/image.sh test/cuda/suites.sh
# Not every toolkit has cuobjdump. .ci/lint fetches one, and runs this.
if HAVE_CUOBJDUMP
TESTS += test/cuda/sass.sh
endif

include test/cuda/sim/Makefile.mk
include test/cuda/use/Makefile.mk
endif
EXTRA_DIST += test/cuda/image.sh test/cuda/sass.sh test/cuda/suites.sh
EXTRA_DIST += test/cuda/use/bundle.sh test/cuda/use/cases.sh test/cuda/use/loading.sh \
	test/cuda/use/pack.sh test/cuda/use/run.sh
