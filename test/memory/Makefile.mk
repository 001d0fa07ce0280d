check_PROGRAMS += test/memory/stager
TESTS += test/memory/stager
test_memory_stager_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/memory/segment
TESTS += test/memory/segment
test_memory_segment_LDADD = $(UNIT_LIBS)
