#!/bin/bash
# Runs cases.c on the simulated driver, with two GPUs.
: "${top_builddir:?is not set: run the tests with make check}"
export LD_LIBRARY_PATH=$top_builddir/test/cuda/sim/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
SIM_CUDA_GPUS=2 exec "$top_builddir/test/cuda/use/cases"
