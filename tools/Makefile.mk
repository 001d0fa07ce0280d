# The command links the shared libraries, as a user's program does. All but its main() is an
# archive, which unit tests link too.
bin_PROGRAMS += tools/shardcoll
tools_shardcoll_SOURCES = tools/main.c
tools_shardcoll_LDADD = $(COMMAND_LIBS)
COMMAND_LIBS = tools/libcommand.la libshardcoll.la $(JSONC_LIBS) -lm

noinst_LTLIBRARIES += tools/libcommand.la
tools_libcommand_la_SOURCES = \
	tools/command.c tools/command.h \
	tools/info.c \
	tools/options.c tools/options.h \
	tools/output.c tools/output.h

if HAVE_MPI
tools_libcommand_la_SOURCES += \
	tools/job.c tools/job.h
endif

noinst_PROGRAMS = tools/settings_mdoc
tools_settings_mdoc_LDADD = libcore.la
