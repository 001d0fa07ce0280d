libcore_la_SOURCES += \
	src/memory/device.c src/memory/device.h \
	src/memory/gpu.h \
	src/memory/host.c \
	src/memory/pool.c src/memory/pool.h \
	src/memory/runs.c src/memory/runs.h \
	src/memory/segment.c src/memory/segment.h \
	src/memory/stager.c src/memory/stager.h
