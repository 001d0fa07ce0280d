libcore_la_SOURCES += src/diag/watchdog/status.h
