include test/diag/recorder/Makefile.mk
include test/diag/analysis/Makefile.mk
include test/diag/stack/Makefile.mk
include test/diag/watchdog/Makefile.mk
include test/diag/jobs/Makefile.mk
include test/diag/fuzz/Makefile.mk
