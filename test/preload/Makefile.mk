include test/preload/nccl/Makefile.mk
