# The shim, which users preload, and a module for each library that it can watch.
lib_LTLIBRARIES += libshardcoll-preload.la
libshardcoll_preload_la_SOURCES = src/preload/shim/shim.c src/preload/shim/shim.h
libshardcoll_preload_la_LIBADD = -ldl
libshardcoll_preload_la_LDFLAGS = -avoid-version

# A module has threads, and handlers that its library keeps.
AS_MODULE = -version-info 0:0:0 -Wl,-z,nodelete -Wl,-z,now

if HAVE_MPI
include src/preload/mpi/Makefile.mk
endif

include src/preload/nccl/Makefile.mk
