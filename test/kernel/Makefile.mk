check_LTLIBRARIES += test/kernel/libcompare.la
test_kernel_libcompare_la_SOURCES = \
	test/kernel/compare.c test/kernel/compare.h \
	test/kernel/reference.c test/kernel/reference.h \
	test/kernel/sample.c test/kernel/sample.h

check_PROGRAMS += test/kernel/answers test/kernel/bits test/kernel/choose test/kernel/copy
TESTS += test/kernel/answers test/kernel/bits test/kernel/choose test/kernel/copy
test_kernel_answers_LDADD = test/kernel/libcompare.la $(UNIT_LIBS)
test_kernel_bits_LDADD = test/kernel/libcompare.la libcore.la
test_kernel_choose_LDADD = $(UNIT_LIBS)
test_kernel_copy_LDADD = $(UNIT_LIBS)

if HOST_X86_64
check_PROGRAMS += test/kernel/avx512_emulated
TESTS += test/kernel/avx512_emulated
# Its 64-byte vectors never leave the file, so how they are passed does not matter.
test_kernel_avx512_emulated_CFLAGS = $(AM_CFLAGS) -Wno-psabi
test_kernel_avx512_emulated_LDADD = test/kernel/libcompare.la libcore.la
endif

# On AArch64 itself, test/kernel/bits runs NEON.
if !HOST_AARCH64
TESTS += test/kernel/neon.sh
endif
EXTRA_DIST += test/kernel/neon.sh
