# Tests mirror src/. A unit test is a Check program that links $(UNIT_LIBS).
UNIT_LIBS = test/libunit.la libcore.la $(CHECK_LIBS)

# Every test prints TAP, so that `make check` counts cases and not programs.
TAP_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
TEST_EXTENSIONS = .sh
LOG_DRIVER = $(TAP_DRIVER)
SH_LOG_DRIVER = $(TAP_DRIVER)
AM_TESTS_ENVIRONMENT = export top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
	MPIRUN='$(MPIRUN)' CUOBJDUMP='$(CUOBJDUMP)' SHC_DIR='$(abs_top_builddir)/test/records';

# quickstart runs suites side by side, but for these. They take gigabytes, keep all CPUs busy with
# 32 processes, or judge how long something takes.
LONE_TESTS = test/cuda/suites.sh test/diag/jobs/large.sh test/mpi/gpt2.sh test/mpi/layouts.sh \
	test/tools/plan_jobs.sh

# All that `make distcheck` runs without CHECK_FULL=1. They are quick, read the tarball's samples,
# and go through the libraries, the command and the plugin. Every test program is still built.
QUICK_TESTS = test/base/settings test/diag/recorder/format test/engine/bootstrap \
	test/examples/train.sh test/kernel/answers test/model/checkpoint/archives \
	test/model/config/suite test/package/abi.sh test/package/layers.sh test/package/manuals.sh \
	test/tools/command.sh test/tools/parameters test/topo/gpus test/topo/machine
if HAVE_MPI
QUICK_TESTS += test/preload/use/start.sh
endif
if QUICK_CHECK
AM_MAKEFLAGS = TESTS='$(QUICK_TESTS)'
endif
AM_DISTCHECK_CONFIGURE_FLAGS = --enable-werror \
	$$(test "$$CHECK_FULL" = 1 || echo --enable-quick-check CFLAGS=-g)

# Jobs that fail on purpose must not push the user's own records out of the usual folder.
clean-local:
	rm -rf test/records gpu-bundle

if HAVE_CHECK
check_LTLIBRARIES += test/libunit.la
test_libunit_la_SOURCES = test/support/unit.c test/support/unit.h

include test/base/Makefile.mk
include test/kernel/Makefile.mk
include test/topo/Makefile.mk
include test/schedule/Makefile.mk
include test/memory/Makefile.mk
include test/cuda/Makefile.mk
include test/engine/Makefile.mk
include test/diag/Makefile.mk
include test/model/Makefile.mk
include test/model/config/Makefile.mk
include test/model/checkpoint/Makefile.mk
include test/mpi/Makefile.mk
include test/transport/Makefile.mk
include test/faults/Makefile.mk
include test/preload/Makefile.mk
include test/tools/Makefile.mk
include test/examples/Makefile.mk
include test/package/Makefile.mk

dist-hook: dist-python
else
# A release made without Check would lack the tests' scripts and data.
check-local: lack-check
dist-hook: lack-check
lack-check:
	@echo "this needs Check: install it (Debian: check) and run configure again" >&2; exit 1
endif

# On a real GPU: see docs/testing.md.
if HAVE_GPU_TESTS
gpu-bundle: $(BUNDLED)
	$(AM_V_GEN)STRIP='$(STRIP)' $(srcdir)/test/cuda/use/pack.sh gpu-bundle $(BUNDLED)

check-gpu: gpu-bundle
	gpu-bundle/run $(GPU_FLAGS)
else
check-gpu gpu-bundle:
	@echo "this needs a build with CUDA and Check: see the summary of configure" >&2; exit 1
endif

.PHONY: abi-baseline check-full check-gpu check-programs gpu-bundle lack-check

# The tests, with their heavy variants.
check-full:
	CHECK_FULL=1 $(MAKE) $(AM_MAKEFLAGS) check

# Builds all that the tests need, and runs none.
check-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) $(check_PROGRAMS)
