libcore_la_SOURCES += \
	src/topo/devices.c src/topo/devices.h \
	src/topo/layout.c src/topo/layout.h \
	src/topo/load.c src/topo/load.h \
	src/topo/machine.c src/topo/machine.h \
	src/topo/nodes.c src/topo/nodes.h \
	src/topo/placement.c src/topo/placement.h \
	src/topo/ties.c src/topo/ties.h \
	src/topo/tour.c src/topo/tour.h
