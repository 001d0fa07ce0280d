libcore_la_SOURCES += \
	src/guest/circle.c src/guest/circle.h \
	src/guest/guest.c src/guest/guest.h src/guest/parts.h \
	src/guest/waiter.c src/guest/waiter.h
