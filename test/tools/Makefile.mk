EXTRA_DIST += test/support/tap.sh

TESTS += test/tools/command.sh
EXTRA_DIST += test/tools/command.sh

check_PROGRAMS += test/tools/figures test/tools/parameters test/tools/pattern test/tools/positions
TESTS += test/tools/figures test/tools/parameters test/tools/pattern test/tools/positions
EXTRA_DIST += test/tools/gpt2.json
test_tools_figures_CPPFLAGS = $(COMMAND_CPPFLAGS)
test_tools_figures_LDADD = test/libunit.la $(COMMAND_LIBS) $(CHECK_LIBS)
test_tools_parameters_CPPFLAGS = $(COMMAND_CPPFLAGS)
test_tools_parameters_LDADD = $(test_tools_figures_LDADD)
test_tools_pattern_CPPFLAGS = $(COMMAND_CPPFLAGS)
test_tools_pattern_LDADD = $(test_tools_figures_LDADD)
test_tools_positions_CPPFLAGS = $(COMMAND_CPPFLAGS)
test_tools_positions_LDADD = $(test_tools_figures_LDADD)

EXTRA_DIST += test/tools/step.sh test/tools/sweep.sh
if HAVE_MPI
TESTS += test/tools/step.sh test/tools/sweep.sh

# The command, with faults between it and the two libraries.
check_PROGRAMS += test/tools/faulty
test_tools_faulty_SOURCES = tools/main.c test/tools/faulty.c
test_tools_faulty_LDADD = $(COMMAND_LIBS)

check_PROGRAMS += test/tools/plain
test_tools_plain_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/tools/scenes
test_tools_scenes_CFLAGS = $(AM_CFLAGS) -g
test_tools_scenes_LDADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS)
endif

TESTS += test/tools/explain.sh test/tools/status.sh
EXTRA_DIST += test/tools/explain.sh test/tools/scenes.sh test/tools/status.sh

TESTS += test/tools/run.sh
EXTRA_DIST += test/tools/run.sh

TESTS += test/tools/topo.sh
EXTRA_DIST += test/tools/topo.sh

TESTS += test/tools/plan.sh
EXTRA_DIST += test/tools/plan.sh test/tools/plan_jobs.sh
if HAVE_MPI
TESTS += test/tools/plan_jobs.sh
check_PROGRAMS += test/tools/trainee
test_tools_trainee_CPPFLAGS = $(COMMAND_CPPFLAGS)
test_tools_trainee_LDADD = $(COMMAND_LIBS)
endif
