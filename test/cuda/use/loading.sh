#!/bin/bash
# Runs loading.c on the simulated driver.
: "${top_builddir:?is not set: run the tests with make check}"
export LD_LIBRARY_PATH=$top_builddir/test/cuda/sim/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$top_builddir/test/cuda/use/loading"
