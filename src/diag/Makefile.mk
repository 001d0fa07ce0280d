libcore_la_SOURCES += src/diag/signature.c src/diag/signature.h
