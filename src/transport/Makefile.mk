libcore_la_SOURCES += \
	src/transport/bell.c src/transport/bell.h \
	src/transport/cargo.c src/transport/cargo.h \
	src/transport/network.h \
	src/transport/shm.c src/transport/shm.h

libcore_la_SOURCES += src/transport/ucx.h
if HAVE_UCX
libcore_la_SOURCES += \
	src/transport/ucx/defaults.c \
	src/transport/ucx/devices.c src/transport/ucx/devices.h \
	src/transport/ucx/environment.c src/transport/ucx/environment.h \
	src/transport/ucx/library.c src/transport/ucx/library.h \
	src/transport/ucx/network.c \
	src/transport/ucx/parcels.c \
	src/transport/ucx/parts.h \
	src/transport/ucx/peers.c \
	src/transport/ucx/porter.c \
	src/transport/ucx/regions.c \
	src/transport/ucx/strays.c
else
libcore_la_SOURCES += src/transport/ucx/absent.c
endif
