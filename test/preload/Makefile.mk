include test/preload/nccl/Makefile.mk
include test/preload/watch/Makefile.mk
include test/preload/use/Makefile.mk
