EXTRA_DIST += src/mpi/libshardcoll-mpi.map

if HAVE_MPI
include_HEADERS += include/shardcoll_mpi.h
pkgconfig_DATA += shardcoll-mpi.pc
lib_LTLIBRARIES += libshardcoll-mpi.la
libshardcoll_mpi_la_SOURCES = src/mpi/create.c src/mpi/finalize.c src/mpi/finalize.h \
	src/mpi/network.c src/mpi/network.h
libshardcoll_mpi_la_LIBADD = libshardcoll.la $(MPI_LIBS)
libshardcoll_mpi_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/src/mpi/libshardcoll-mpi.map
EXTRA_libshardcoll_mpi_la_DEPENDENCIES = src/mpi/libshardcoll-mpi.map
endif
