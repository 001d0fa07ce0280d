/* The subcommands, and how they end. */
#ifndef SHC_TOOLS_COMMAND_H
#define SHC_TOOLS_COMMAND_H

#include <stdbool.h>

enum {
    EXIT_USAGE = 2 /* beside EXIT_SUCCESS and EXIT_FAILURE */
};

/* Each gets the arguments from its own name on, and returns the exit status. */
int command_bench(int argc, char **argv);
int command_explain(int argc, char **argv);
int command_info(int argc, char **argv);
int command_plan(int argc, char **argv);
int command_run(int argc, char **argv);
int command_status(int argc, char **argv);
int command_topo(int argc, char **argv);

/* Prints shc_last_error() and returns `exit_status`. This is for errors that every rank of a job
 * is likely to meet, before MPI starts or after it ends, and prints them once if so. */
int command_fail(int exit_status);

#endif
