libcore_la_SOURCES += src/diag/stack/stacks.h src/diag/stack/symbols.h
