check_PROGRAMS += test/memory/stager
TESTS += test/memory/stager
test_memory_stager_LDADD = $(UNIT_LIBS)
