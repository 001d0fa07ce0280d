/* The benchmark of the diagnostics. */
#ifndef SHC_TOOLS_BENCH_DIAGNOSTICS_H
#define SHC_TOOLS_BENCH_DIAGNOSTICS_H

int bench_diagnostics(int argc, char **argv);

#endif
