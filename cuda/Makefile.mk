# kernels.cu is the only file that nvcc compiles.
KERNEL_FILES = \
	cuda/block.cuh \
	cuda/copy.cuh \
	cuda/kernels.cu \
	cuda/pack.cuh \
	cuda/reduce.cuh \
	cuda/squares.cuh
EXTRA_DIST += $(KERNEL_FILES)

libcore_la_SOURCES += cuda/loader.c cuda/loader.h
if HAVE_CUDA
libcore_la_SOURCES += \
	cuda/context.c cuda/context.h \
	cuda/device.c \
	cuda/driver.c cuda/driver.h \
	cuda/ipc.c \
	cuda/launch.c cuda/launch.h \
	cuda/mark.c \
	cuda/memory.c \
	cuda/parameters.h \
	cuda/stream.c cuda/stream.h
nodist_libcore_la_SOURCES = cuda/image.c
CLEANFILES += cuda/image.c cuda/kernels.fatbin

# The driver compiles the PTX for later GPUs. The arithmetic must be IEEE's, as the host's is.
AM_NVCCFLAGS = -std=c++17 -gencode 'arch=compute_80,code=[sm_80,sm_90,compute_80]' \
	--fmad=false --ftz=false --prec-div=true --no-compress -Xptxas -warn-lmem-usage,-warn-spills \
	-I$(srcdir)/include -I$(srcdir)/src

cuda/kernels.fatbin: $(KERNEL_FILES) cuda/parameters.h src/kernel/squares_order.h \
		include/shardcoll.h
	$(AM_V_GEN)$(MKDIR_P) cuda && \
	$(NVCC) $(AM_NVCCFLAGS) $(NVCCFLAGS) -fatbin -o $@ $(srcdir)/cuda/kernels.cu

# CUDA's tools look for kernels in a section of this name.
cuda/image.c: cuda/kernels.fatbin
	$(AM_V_GEN){ echo '#include "cuda/launch.h"' && \
	echo '__attribute__((section(".nv_fatbin"))) static const unsigned long long image[] = {' && \
	od -An -v -tx8 cuda/kernels.fatbin | sed 's/[0-9a-f]\{16\}/0x&,/g' && \
	echo '};' && echo 'const void *shc_cuda_image(void) { return image; }'; } >$@.tmp && \
	mv $@.tmp $@
else
libcore_la_SOURCES += cuda/absent.c
endif
