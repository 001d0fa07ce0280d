SCHEDULE_TESTS = test/schedule/algorithms test/schedule/broken test/schedule/footprint \
	test/schedule/plan test/schedule/scale
check_PROGRAMS += $(SCHEDULE_TESTS)
TESTS += $(SCHEDULE_TESTS)
EXTRA_DIST += test/schedule/claims.h
test_schedule_algorithms_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
test_schedule_broken_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
test_schedule_plan_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
test_schedule_footprint_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
test_schedule_scale_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
