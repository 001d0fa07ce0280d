# The simulated driver, as libcuda.so.1. Without -rpath, libtool would make no shared library.
SIM_CUDA = test/cuda/sim/libcuda.la
check_LTLIBRARIES += test/cuda/sim/libcuda.la
test_cuda_sim_libcuda_la_SOURCES = \
	test/cuda/sim/access.c \
	test/cuda/sim/arena.c \
	test/cuda/sim/calls.c \
	test/cuda/sim/capture.c \
	test/cuda/sim/contexts.c \
	test/cuda/sim/copies.c \
	test/cuda/sim/devices.c \
	test/cuda/sim/events.c \
	test/cuda/sim/ipc.c \
	test/cuda/sim/lock.c \
	test/cuda/sim/memory.c \
	test/cuda/sim/modules.c \
	test/cuda/sim/names.c \
	test/cuda/sim/objects.c \
	test/cuda/sim/queue.c \
	test/cuda/sim/regions.c \
	test/cuda/sim/sim.h \
	test/cuda/sim/state.h \
	test/cuda/sim/streams.c
test_cuda_sim_libcuda_la_LIBADD = test/cuda/sim/libkernels.la -lm
# Its threads and its signal handler last as long as the process.
test_cuda_sim_libcuda_la_LDFLAGS = -version-number 1 -rpath /nowhere -Wl,-z,nodelete

# What a build without CUDA has in place of cuda/.
check_PROGRAMS += test/cuda/absent
TESTS += test/cuda/absent
test_cuda_absent_SOURCES = test/cuda/absent.c cuda/absent.c
test_cuda_absent_CPPFLAGS = $(AM_CPPFLAGS)
test_cuda_absent_LDFLAGS = -no-install
test_cuda_absent_LDADD = $(SIM_CUDA) $(UNIT_LIBS)

check_PROGRAMS += test/cuda/sim/teeth
TESTS += test/cuda/sim/teeth
test_cuda_sim_teeth_SOURCES = \
	test/cuda/sim/teeth.c test/cuda/sim/teeth.h \
	test/cuda/sim/teeth_calls.c \
	test/cuda/sim/teeth_ipc.c \
	test/cuda/sim/teeth_memory.c \
	test/cuda/sim/teeth_streams.c
test_cuda_sim_teeth_LDFLAGS = -no-install
test_cuda_sim_teeth_LDADD = $(SIM_CUDA) $(UNIT_LIBS)
