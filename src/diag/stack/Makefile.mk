libcore_la_SOURCES += src/diag/stack/cpu.c src/diag/stack/cpu.h \
	src/diag/stack/sampler.c src/diag/stack/sampler.h \
	src/diag/stack/space.c src/diag/stack/space.h \
	src/diag/stack/stacks.c src/diag/stack/stacks.h \
	src/diag/stack/symbols.h \
	src/diag/stack/task.c src/diag/stack/task.h \
	src/diag/stack/trace.c src/diag/stack/trace.h \
	src/diag/stack/unwind.h

if HAVE_LIBDW
libcore_la_SOURCES += src/diag/stack/binary.c src/diag/stack/binary.h \
	src/diag/stack/symbols.c \
	src/diag/stack/unwind.c
else
libcore_la_SOURCES += src/diag/stack/without_libdw.c
endif
