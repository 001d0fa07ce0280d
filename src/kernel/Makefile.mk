libcore_la_SOURCES += \
	src/kernel/builtin.h \
	src/kernel/choose.c \
	src/kernel/float_mode.c src/kernel/float_mode.h \
	src/kernel/kernel.h \
	src/kernel/portable.c
