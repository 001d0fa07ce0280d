check_LTLIBRARIES += test/diag/watchdog/libcrew.la
test_diag_watchdog_libcrew_la_SOURCES = test/diag/watchdog/crew.c test/diag/watchdog/crew.h
WATCHDOG_LIBS = test/diag/watchdog/libcrew.la $(RECORDER_LIBS)

WATCHDOG_TESTS = test/diag/watchdog/lifelines test/diag/watchdog/port test/diag/watchdog/visits \
	test/diag/watchdog/meeting test/diag/watchdog/watchdog test/diag/watchdog/wire
check_PROGRAMS += $(WATCHDOG_TESTS)
TESTS += $(WATCHDOG_TESTS)
test_diag_watchdog_lifelines_LDADD = $(WATCHDOG_LIBS)
test_diag_watchdog_meeting_LDADD = $(UNIT_LIBS)
test_diag_watchdog_port_LDADD = test/libranks.la $(WATCHDOG_LIBS)
test_diag_watchdog_visits_LDADD = $(WATCHDOG_LIBS)
test_diag_watchdog_watchdog_LDADD = $(WATCHDOG_LIBS)
test_diag_watchdog_wire_LDADD = $(RECORDER_LIBS)
