libcore_la_SOURCES += \
	src/diag/recorder/caller.c src/diag/recorder/caller.h \
	src/diag/recorder/flows.c src/diag/recorder/flows.h \
	src/diag/recorder/folder.c src/diag/recorder/folder.h \
	src/diag/recorder/process.c src/diag/recorder/process.h \
	src/diag/recorder/program.c src/diag/recorder/program.h \
	src/diag/recorder/reader.c src/diag/recorder/reader.h \
	src/diag/recorder/recorder.c src/diag/recorder/recorder.h
