libcore_la_SOURCES += \
	src/transport/bell.c src/transport/bell.h \
	src/transport/network.h \
	src/transport/shm.c src/transport/shm.h
