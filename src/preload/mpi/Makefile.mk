libshardcoll_preload_la_SOURCES += src/preload/shim/mpi.c

lib_LTLIBRARIES += libshardcoll-watch-mpi.la
libshardcoll_watch_mpi_la_SOURCES = \
	src/preload/mpi/accelerate.c src/preload/mpi/accelerate.h \
	src/preload/mpi/audit.c src/preload/mpi/audit.h \
	src/preload/mpi/calls.def src/preload/mpi/functions.def \
	src/preload/mpi/check.c src/preload/mpi/check.h \
	src/preload/mpi/collective.c src/preload/mpi/collective.h \
	src/preload/mpi/comms.c src/preload/mpi/comms.h \
	src/preload/mpi/completion.c \
	src/preload/mpi/describe.c src/preload/mpi/describe.h \
	src/preload/mpi/errors.c src/preload/mpi/errors.h \
	src/preload/mpi/job.c src/preload/mpi/job.h \
	src/preload/mpi/ledger.c src/preload/mpi/ledger.h \
	src/preload/mpi/messages.c src/preload/mpi/messages.h \
	src/preload/mpi/module.h \
	src/preload/mpi/operation.c src/preload/mpi/operation.h \
	src/preload/mpi/requests.c src/preload/mpi/requests.h \
	src/preload/mpi/staging.c src/preload/mpi/staging.h \
	src/preload/mpi/start.c \
	src/preload/mpi/table.c src/preload/mpi/table.h \
	src/preload/mpi/types.c src/preload/mpi/types.h \
	src/preload/mpi/wrappers.c src/preload/mpi/wrappers.h
libshardcoll_watch_mpi_la_LIBADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS) -ldl
libshardcoll_watch_mpi_la_LDFLAGS = $(AS_MODULE)
