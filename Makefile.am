# One non-recursive build. Each folder lists its own files in a Makefile.mk.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/test \
	$(HWLOC_CFLAGS) $(JSONC_CFLAGS) $(LIBDW_CFLAGS) $(MPI_CFLAGS) $(UCX_CFLAGS) $(NCCL_CFLAGS) \
	$(CUDA_CFLAGS) $(CHECK_CFLAGS)
# Contraction into fused multiply-adds would make results depend on the compiler and the CPU.
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -fno-plt -fno-semantic-interposition \
	-ffp-contract=off $(TUNING_CFLAGS) $(WARNING_CFLAGS)

include_HEADERS = include/shardcoll.h include/shardcoll_model.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = shardcoll.pc

bin_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
CLEANFILES =
EXTRA_DIST = LICENSE autogen.sh docs quickstart src/libshardcoll.map

# pip builds the Python package. A release has its files, but not what running them has left.
dist-python:
	cd $(srcdir) && find pyproject.toml python test/python examples \
		\( -name __pycache__ -o -name '.?*' -o -path python/shardcoll/lib \) -prune -o \
		-type f \( ! -path 'examples/*' -o -name '*.py' \) -print | tar -cf - -T - | \
		(cd '$(abs_top_builddir)' && tar -xf - -C '$(distdir)')
.PHONY: dist-python

# Everything in libshardcoll, as an archive, so that unit tests can reach what the library hides.
noinst_LTLIBRARIES = libcore.la
libcore_la_SOURCES =
libcore_la_LIBADD = $(HWLOC_LIBS) $(JSONC_LIBS) $(LIBDW_LIBS) -ldl -lm

lib_LTLIBRARIES = libshardcoll.la
libshardcoll_la_SOURCES =
libshardcoll_la_LIBADD = libcore.la
# It registers handlers for exit and fork, so it must never be unloaded. Binding at load keeps the
# watchdog out of the dynamic loader.
libshardcoll_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,nodelete -Wl,-z,now -Wl,-Bsymbolic-functions \
	-Wl,--version-script=$(srcdir)/src/libshardcoll.map
EXTRA_libshardcoll_la_DEPENDENCIES = src/libshardcoll.map

include src/base/Makefile.mk
include src/kernel/Makefile.mk
include src/topo/Makefile.mk
include src/schedule/Makefile.mk
include src/memory/Makefile.mk
include cuda/Makefile.mk
include src/diag/Makefile.mk
include src/transport/Makefile.mk
include src/engine/Makefile.mk
include src/guest/Makefile.mk
include src/model/Makefile.mk
include src/model/config/Makefile.mk
include src/model/checkpoint/Makefile.mk
include src/mpi/Makefile.mk
include src/preload/Makefile.mk
include tools/Makefile.mk
include examples/Makefile.mk
include man/Makefile.mk
include test/Makefile.mk
