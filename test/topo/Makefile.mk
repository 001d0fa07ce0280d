check_LTLIBRARIES += test/topo/libfixtures.la
test_topo_libfixtures_la_SOURCES = test/topo/fixtures.c test/topo/fixtures.h
EXTRA_DIST += test/topo/made-up.xml test/topo/nvlink.xml

check_PROGRAMS += test/topo/gpus test/topo/machine test/topo/placement
TESTS += test/topo/gpus test/topo/machine test/topo/placement
test_topo_gpus_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
test_topo_machine_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
test_topo_placement_LDADD = test/topo/libfixtures.la $(UNIT_LIBS)
