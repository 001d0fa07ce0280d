check_PROGRAMS += test/model/config/suite
TESTS += test/model/config/suite
test_model_config_suite_SOURCES = test/model/config/files.c test/model/config/mapping.c \
	test/model/config/samples.c test/model/config/suite.c test/model/config/suite.h \
	test/model/config/syntax.c test/model/config/warnings.c
test_model_config_suite_LDADD = $(UNIT_LIBS)

# Only .ci/fuzz builds it.
EXTRA_PROGRAMS += test/model/config/fuzz
EXTRA_DIST += test/model/config/every-key.json
test_model_config_fuzz_LDFLAGS = -fsanitize=fuzzer
test_model_config_fuzz_LDADD = libcore.la
