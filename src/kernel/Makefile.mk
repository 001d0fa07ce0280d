# A kernel for another architecture compiles to nothing.
libcore_la_SOURCES += \
	src/kernel/avx2.c \
	src/kernel/avx512.c \
	src/kernel/builtin.h \
	src/kernel/choose.c \
	src/kernel/copy.c src/kernel/copy.h \
	src/kernel/float_mode.c src/kernel/float_mode.h \
	src/kernel/kernel.h \
	src/kernel/neon.c \
	src/kernel/portable.c \
	src/kernel/squares.c src/kernel/squares.h \
	src/kernel/squares_order.h \
	src/kernel/vector.h \
	src/kernel/vector_loop.h \
	src/kernel/vector_math.h \
	src/kernel/vector_part.h
