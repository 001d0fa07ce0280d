libcore_la_SOURCES += \
	src/schedule/algorithm.c src/schedule/algorithm.h \
	src/schedule/compile.c src/schedule/compile.h \
	src/schedule/direct.c \
	src/schedule/hier.c \
	src/schedule/log.c \
	src/schedule/message.c src/schedule/message.h \
	src/schedule/one_hop.c src/schedule/one_hop.h \
	src/schedule/personal.c src/schedule/personal.h \
	src/schedule/plan.c src/schedule/plan.h \
	src/schedule/ring.c \
	src/schedule/schedule.c src/schedule/schedule.h \
	src/schedule/verify.c src/schedule/verify.h \
	src/schedule/verify_channels.c \
	src/schedule/verify_parts.h \
	src/schedule/verify_shape.c \
	src/schedule/verify_terms.c \
	src/schedule/verify_traffic.c \
	src/schedule/verify_walk.c
