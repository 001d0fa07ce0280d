test_model_libcases_la_SOURCES += test/model/checkpoint/folder.c test/model/checkpoint/folder.h \
	test/model/checkpoint/refusals.c test/model/checkpoint/round_trips.c \
	test/model/checkpoint/specimen.c test/model/checkpoint/specimen.h

PROCESS_LIBS = test/model/libcases.la test/libprocesses.la test/libranks.la

check_PROGRAMS += test/model/checkpoint/archives test/model/checkpoint/faults
TESTS += test/model/checkpoint/archives test/model/checkpoint/faults
test_model_checkpoint_archives_LDADD = $(PROCESS_LIBS) $(UNIT_LIBS)
test_model_checkpoint_faults_LDADD = $(PROCESS_LIBS) $(UNIT_LIBS)
test_model_checkpoint_faults_LDFLAGS = -Wl,--wrap=fallocate,--wrap=fsync,--wrap=ftruncate \
	-Wl,--wrap=pread,--wrap=pwrite,--wrap=renameat

# package.sh needs packages from PyPI, so only .ci/safetensors runs it.
check_PROGRAMS += test/model/checkpoint/job
test_model_checkpoint_job_LDADD = $(PROCESS_LIBS) libshardcoll.la
TESTS += test/model/checkpoint/disks.sh
EXTRA_DIST += test/model/checkpoint/disks.sh test/model/checkpoint/package.py \
	test/model/checkpoint/package.sh test/model/checkpoint/seeds \
	test/model/checkpoint/version-1.safetensors

EXTRA_PROGRAMS += test/model/checkpoint/fuzz
test_model_checkpoint_fuzz_LDFLAGS = -fsanitize=fuzzer
test_model_checkpoint_fuzz_LDADD = libcore.la
