check_LTLIBRARIES += test/diag/analysis/libmock.la
test_diag_analysis_libmock_la_SOURCES = test/diag/analysis/mock.c test/diag/analysis/mock.h
ANALYSIS_LIBS = test/diag/analysis/libmock.la $(UNIT_LIBS)

ANALYSIS_TESTS = test/diag/analysis/deadlock test/diag/analysis/death test/diag/analysis/large \
	test/diag/analysis/memory test/diag/analysis/messages test/diag/analysis/mismatch \
	test/diag/analysis/random test/diag/analysis/report test/diag/analysis/straggler \
	test/diag/analysis/streams
check_PROGRAMS += $(ANALYSIS_TESTS)
TESTS += $(ANALYSIS_TESTS)
test_diag_analysis_deadlock_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_death_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_large_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_memory_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_memory_LDFLAGS = -Wl,--wrap=calloc,--wrap=reallocarray
test_diag_analysis_messages_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_mismatch_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_random_LDADD = test/libranks.la $(ANALYSIS_LIBS)
test_diag_analysis_report_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_straggler_LDADD = $(ANALYSIS_LIBS)
test_diag_analysis_streams_LDADD = $(ANALYSIS_LIBS)
