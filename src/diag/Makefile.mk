libcore_la_SOURCES += src/diag/record.h \
	src/diag/check.c src/diag/check.h \
	src/diag/signature.c src/diag/signature.h \
	src/diag/survey.c src/diag/survey.h

include src/diag/recorder/Makefile.mk
include src/diag/analysis/Makefile.mk
include src/diag/stack/Makefile.mk
include src/diag/watchdog/Makefile.mk
