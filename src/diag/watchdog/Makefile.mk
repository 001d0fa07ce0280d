libcore_la_SOURCES += \
	src/diag/watchdog/canvass.c src/diag/watchdog/canvass.h \
	src/diag/watchdog/contact.c src/diag/watchdog/contact.h \
	src/diag/watchdog/dial.c src/diag/watchdog/dial.h \
	src/diag/watchdog/excerpt.c src/diag/watchdog/excerpt.h \
	src/diag/watchdog/inquiry.c \
	src/diag/watchdog/lifeline.c src/diag/watchdog/lifeline.h \
	src/diag/watchdog/link.c src/diag/watchdog/link.h \
	src/diag/watchdog/meeting.c src/diag/watchdog/meeting.h \
	src/diag/watchdog/parts.h \
	src/diag/watchdog/publish.c \
	src/diag/watchdog/service.c \
	src/diag/watchdog/siphash.c src/diag/watchdog/siphash.h \
	src/diag/watchdog/socket.c src/diag/watchdog/socket.h \
	src/diag/watchdog/station.h \
	src/diag/watchdog/status.c src/diag/watchdog/status.h \
	src/diag/watchdog/switchboard.c src/diag/watchdog/switchboard.h \
	src/diag/watchdog/ticket.c \
	src/diag/watchdog/visit.c src/diag/watchdog/visit.h \
	src/diag/watchdog/watchdog.c src/diag/watchdog/watchdog.h \
	src/diag/watchdog/wire.c src/diag/watchdog/wire.h
