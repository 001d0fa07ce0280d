# The command links the shared libraries, as a user's program does. All but its main() is an
# archive, which unit tests link too.
bin_PROGRAMS += tools/shardcoll
tools_shardcoll_SOURCES = tools/main.c
tools_shardcoll_LDADD = $(COMMAND_LIBS)
COMMAND_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tools
COMMAND_LIBS = tools/libcommand.la libshardcoll.la $(JSONC_LIBS) -lm

noinst_LTLIBRARIES += tools/libcommand.la
tools_libcommand_la_CPPFLAGS = $(COMMAND_CPPFLAGS)
tools_libcommand_la_SOURCES = \
	tools/bench.c \
	tools/bench/bounds.h \
	tools/bench/diagnostics.c tools/bench/diagnostics.h \
	tools/bench/hangs.c tools/bench/hangs.h \
	tools/bench/host.c tools/bench/host.h \
	tools/bench/recording.c tools/bench/recording.h \
	tools/bench/pattern.c tools/bench/pattern.h \
	tools/bench/step_plan.c tools/bench/step_plan.h \
	tools/command.c tools/command.h \
	tools/diagnosis.c tools/diagnosis.h \
	tools/explain.c tools/explain.h \
	tools/info.c \
	tools/job_choice.c tools/job_choice.h \
	tools/options.c tools/options.h \
	tools/output.c tools/output.h \
	tools/parameters.c tools/parameters.h \
	tools/plan.c \
	tools/plan/costs.c tools/plan/costs.h \
	tools/plan/json.c tools/plan/report.h tools/plan/text.c \
	tools/plan/sample.c tools/plan/sample.h \
	tools/plan/subject.c tools/plan/subject.h \
	tools/position.c tools/position.h \
	tools/records.c tools/records.h \
	tools/run.c \
	tools/run/child.c tools/run/child.h \
	tools/run/forward.c tools/run/forward.h \
	tools/run/lookout.c tools/run/lookout.h \
	tools/run/plugin.c tools/run/plugin.h \
	tools/run/process.c tools/run/process.h \
	tools/run/text.c tools/run/text.h \
	tools/status.c \
	tools/topo.c tools/topo.h \
	tools/topo_footprint.c \
	tools/topo_plans.c \
	tools/topo_seats.c \
	tools/trace.c tools/trace.h

if HAVE_MPI
COMMAND_LIBS += libshardcoll-mpi.la $(MPI_LIBS)
tools_libcommand_la_SOURCES += \
	tools/bench/baseline.c tools/bench/baseline.h \
	tools/bench/call.c tools/bench/call.h \
	tools/bench/contest.c tools/bench/contest.h \
	tools/bench/plugin.c tools/bench/plugin.h \
	tools/bench/plugin_acceleration.c tools/bench/plugin_watching.c \
	tools/bench/progress.c tools/bench/progress.h \
	tools/bench/step.c tools/bench/step.h tools/bench/step_report.c tools/bench/step_run.c \
	tools/bench/step_mpi.c tools/bench/step_shardcoll.c \
	tools/bench/sweep.c tools/bench/sweep.h tools/bench/sweep_report.c \
	tools/job.c tools/job.h
endif

noinst_PROGRAMS = tools/settings_mdoc
tools_settings_mdoc_LDADD = libcore.la
