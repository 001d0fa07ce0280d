libcore_la_SOURCES += \
	src/base/clock.h \
	src/base/cpu.h \
	src/base/domain.c src/base/domain.h \
	src/base/dtype.c src/base/dtype.h \
	src/base/error.c src/base/error.h \
	src/base/hash.h \
	src/base/headroom.c src/base/headroom.h \
	src/base/setting_text.c \
	src/base/settings.c src/base/settings.h \
	src/base/sized.c src/base/sized.h \
	src/base/thread.c src/base/thread.h \
	src/base/util.c src/base/util.h \
	src/base/version.c
