if HAVE_NCCL
libshardcoll_preload_la_SOURCES += src/preload/shim/nccl.c

lib_LTLIBRARIES += libshardcoll-watch-nccl.la
libshardcoll_watch_nccl_la_SOURCES = \
	src/preload/nccl/calls.c \
	src/preload/nccl/comm.c \
	src/preload/nccl/courier.c \
	src/preload/nccl/creation.c \
	src/preload/nccl/driver.c src/preload/nccl/driver.h \
	src/preload/nccl/functions.def \
	src/preload/nccl/group.c \
	src/preload/nccl/module.c src/preload/nccl/module.h \
	src/preload/nccl/parts.h \
	src/preload/nccl/poller.c \
	src/preload/nccl/queue.c
libshardcoll_watch_nccl_la_LIBADD = libshardcoll.la -ldl
libshardcoll_watch_nccl_la_LDFLAGS = $(AS_MODULE)
endif
