# The fuzzers need clang, and only .ci/fuzz builds them. All that they share is always built.
check_LTLIBRARIES += test/diag/fuzz/libfuzz.la
test_diag_fuzz_libfuzz_la_SOURCES = test/diag/fuzz/feed.c test/diag/fuzz/feed.h \
	test/diag/fuzz/patch.c test/diag/fuzz/patch.h
FUZZ_LIBS = test/diag/fuzz/libfuzz.la test/diag/recorder/libexample.la libcore.la

check_PROGRAMS += test/diag/fuzz/seeds
test_diag_fuzz_seeds_LDADD = $(FUZZ_LIBS)

EXTRA_PROGRAMS = test/diag/fuzz/link test/diag/fuzz/messages test/diag/fuzz/records
CLEANFILES += $(EXTRA_PROGRAMS)
test_diag_fuzz_link_LDFLAGS = -fsanitize=fuzzer
test_diag_fuzz_link_LDADD = $(FUZZ_LIBS)
test_diag_fuzz_messages_LDFLAGS = -fsanitize=fuzzer
test_diag_fuzz_messages_LDADD = $(FUZZ_LIBS)
test_diag_fuzz_records_LDFLAGS = -fsanitize=fuzzer
test_diag_fuzz_records_LDADD = $(FUZZ_LIBS)
