/* The shardcoll command: finds the subcommand and runs it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "command.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} subcommands[] = {
    {"bench", command_bench, "time collectives, or a whole training step, against MPI"},
    {"topo", command_topo, "show where ranks sit, and which algorithm each size gets"},
    {"plan", command_plan, "work out a sharded model's memory and traffic, with no job"},
    {"run", command_run, "run an unmodified MPI or NCCL job with the plugin"},
    {"status", command_status, "ask a running job where every rank is"},
    {"explain", command_explain, "say why a job failed or hung, from its records"},
    {"info", command_info, "show the version, the kernels and every setting"},
};

static void print_help(void)
{
    printf("usage: shardcoll COMMAND [ARGUMENT...]\n"
           "       shardcoll --help | --version\n\n"
           "Commands:\n");
    for (size_t i = 0; i < SHC_COUNT_OF(subcommands); i++) {
        printf("  %-9s%s\n", subcommands[i].name, subcommands[i].summary);
    }
    printf("\n`shardcoll COMMAND --help` describes each.\n");
}

static int run(int argc, char **argv)
{
    if (argc < 2) {
        shc_set_error("a command is needed: `shardcoll --help` lists them");
        return command_fail(EXIT_USAGE);
    }
    for (size_t i = 0; i < SHC_COUNT_OF(subcommands); i++) {
        if (strcmp(argv[1], subcommands[i].name) == 0) {
            return subcommands[i].run(argc - 1, argv + 1);
        }
    }
    bool wants_help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
    if (!wants_help && strcmp(argv[1], "--version") != 0) {
        shc_set_error("\"%.80s\" is not a command: `shardcoll --help` lists them", argv[1]);
        return command_fail(EXIT_USAGE);
    }
    if (shc_speaks_for_job() && wants_help) {
        print_help();
    } else if (shc_speaks_for_job()) {
        printf("shardcoll %s\n", shc_version());
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int exit_status = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        shc_warn("cannot write the output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return exit_status;
}
