/* shardcoll run: starts a job with the plugin, and explains it if it fails. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/error.h"
#include "command.h"
#include "explain.h"
#include "guest/guest.h"
#include "job_choice.h"
#include "run/child.h"
#include "run/forward.h"
#include "run/lookout.h"
#include "run/plugin.h"
#include "run/text.h"
#include "schedule/plan.h"

typedef struct request {
    char **command;
    bool skips_forwarding;
} request;

/* ---- Afterwards ---- */

static bool has_exited_with(const child *job, int exit_status)
{
    return WIFEXITED(job->wait_status) && WEXITSTATUS(job->wait_status) == exit_status;
}

static short_text describe_ending(const child *job)
{
    short_text ending;
    if (WIFSIGNALED(job->wait_status)) {
        int number = WTERMSIG(job->wait_status);
        snprintf(ending.text, sizeof ending.text, "the job was killed by signal %d (%s)", number,
                 strsignal(number));
    } else if (job->interruption != 0) {
        snprintf(ending.text, sizeof ending.text,
                 "the job ended with status %d after signal %d (%s)", WEXITSTATUS(job->wait_status),
                 job->interruption, strsignal(job->interruption));
    } else {
        snprintf(ending.text, sizeof ending.text, "the job ended with status %d",
                 WEXITSTATUS(job->wait_status));
    }
    return ending;
}

/* A command that merely fails has said why, and may never have started a rank. But whoever ends a
 * job that hangs is waiting for an explanation. */
static void note_lack_of_records(const child *job, const shc_path *root)
{
    if (has_exited_with(job, SHC_FAULT_EXIT_STATUS) ||
        (job->interruption != 0 && !has_exited_with(job, EXIT_SUCCESS))) {
        shc_warn("%s, and left no record in %s on this host: if ranks ran on others, use "
                 "`shardcoll explain` there",
                 describe_ending(job).text, root->text);
    }
}

/* An interrupted launcher may end with 0, so it is the records that tell a job that ended well:
 * it has none left. */
static shc_status explain_ending(const child *job, lookout *watch, const char *dir)
{
    catalog found;
    const found_job *failed;
    bool is_certain;
    shc_status status = lookout_find_job(watch, &found, &failed, &is_certain);
    if (status != SHC_OK) {
        shc_warn("%s", describe_ending(job).text);
    } else if (failed == NULL) {
        note_lack_of_records(job, &watch->root);
    } else if (has_exited_with(job, SHC_FAULT_EXIT_STATUS)) {
        shc_warn("%s: `shardcoll explain --job %s%s%s` shows its report again",
                 describe_ending(job).text, job_id(failed).text, dir[0] != '\0' ? " " : "", dir);
    } else {
        shc_warn("%s. %s:", describe_ending(job).text,
                 is_certain ? "Its records on this host say"
                            : "The records that appeared meanwhile, probably its own, say");
        status = explain_job(&found, failed, stderr);
    }
    catalog_free(&found);
    return status;
}

/* ---- The run ---- */

/* The kernel and the topology are left to the ranks, whose hosts may be unlike this one. */
static shc_status load_settings(shc_settings *settings)
{
    SHC_TRY(shc_settings_load(settings));
    return shc_plan_check_settings(settings);
}

static shc_status supervise(const request *wanted, lookout *watch, child *job)
{
    if (!wanted->skips_forwarding) {
        forward_variables(wanted->command);
    }
    SHC_TRY(child_start(job, wanted->command));
    for (uint64_t pause_ns = 0; !child_wait(job, pause_ns);) {
        pause_ns = lookout_look(watch);
    }
    return SHC_OK;
}

static int launch(const request *wanted)
{
    shc_settings settings;
    lookout watch;
    if (load_settings(&settings) != SHC_OK || plugin_preload(wanted->command) != SHC_OK ||
        lookout_open(&watch, settings.dir) != SHC_OK) {
        return command_fail(EXIT_FAILURE);
    }
    child job;
    if (supervise(wanted, &watch, &job) != SHC_OK) {
        lookout_close(&watch);
        return command_fail(EXIT_FAILURE);
    }
    bool may_have_failed = !has_exited_with(&job, EXIT_SUCCESS) || job.interruption != 0;
    if (may_have_failed && shc_speaks_for_job() &&
        explain_ending(&job, &watch, settings.dir) != SHC_OK) {
        shc_warn("cannot explain the job: %s", shc_last_error());
    }
    lookout_close(&watch);
    return child_end_alike(&job);
}

static bool parse(request *wanted, int argc, char **argv, int *exit_status)
{
    const option_row rows[] = {
        {.name = "--no-forward",
         .help = "do not ask Open MPI to forward variables to other hosts",
         .parse = option_flag,
         .target = &wanted->skips_forwarding},
    };
    const option_table table = {
        .command = "run",
        .synopsis = "[--no-forward] [--] COMMAND [ARGUMENT...]",
        .description = "Runs COMMAND, such as mpirun or torchrun, with the plugin in LD_PRELOAD. "
                       "Open MPI is asked to forward that and the SHC_ settings to other hosts. "
                       "Signals and the exit status pass through. If the job fails or is "
                       "interrupted, it is explained from this host's records.",
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
    };
    int end = 1; /* of our own options, none of which takes a value */
    while (end < argc && argv[end][0] == '-' && strcmp(argv[end], "--") != 0) {
        end++;
    }
    if (!options_parse(&table, end, argv, exit_status)) {
        return false;
    }
    wanted->command = argv + end + (end < argc && strcmp(argv[end], "--") == 0);
    if (wanted->command[0] == NULL) {
        shc_set_error("a command to run is needed, as in `shardcoll run -- mpirun -np 4 ./a.out`");
        *exit_status = command_fail(EXIT_USAGE);
        return false;
    }
    return true;
}

int command_run(int argc, char **argv)
{
    request wanted = {0};
    int exit_status;
    return parse(&wanted, argc, argv, &exit_status) ? launch(&wanted) : exit_status;
}
