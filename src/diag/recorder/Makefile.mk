libcore_la_SOURCES += src/diag/recorder/folder.h src/diag/recorder/reader.h
