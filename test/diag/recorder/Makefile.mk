check_LTLIBRARIES += test/diag/recorder/libexample.la test/diag/recorder/libscratch.la
test_diag_recorder_libexample_la_SOURCES = test/diag/recorder/example.c \
	test/diag/recorder/example.h
test_diag_recorder_libscratch_la_SOURCES = test/diag/recorder/scratch.c \
	test/diag/recorder/scratch.h
RECORDER_LIBS = test/diag/recorder/libexample.la test/diag/recorder/libscratch.la $(UNIT_LIBS)

RECORDER_TESTS = test/diag/recorder/folder test/diag/recorder/format test/diag/recorder/program \
	test/diag/recorder/races test/diag/recorder/reader test/diag/recorder/recorder
check_PROGRAMS += $(RECORDER_TESTS) test/diag/recorder/mounts
TESTS += $(RECORDER_TESTS) test/diag/recorder/mounts.sh
EXTRA_DIST += test/diag/recorder/mounts.sh test/diag/recorder/version-1.shc.gz
test_diag_recorder_folder_LDADD = $(RECORDER_LIBS)
test_diag_recorder_format_LDADD = $(RECORDER_LIBS)
test_diag_recorder_mounts_LDADD = $(RECORDER_LIBS)
test_diag_recorder_program_LDADD = $(RECORDER_LIBS)
test_diag_recorder_races_LDADD = test/libranks.la $(RECORDER_LIBS)
test_diag_recorder_reader_LDADD = $(RECORDER_LIBS)
test_diag_recorder_recorder_LDADD = test/libranks.la $(RECORDER_LIBS)
