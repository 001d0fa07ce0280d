/* shardcoll topo: where ranks sit and which algorithms they get, in a running job or a described
 * one. This file reads the command line and finds the placement. */
#include "config.h"

#include "topo.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "command.h"
#include "options.h"
#include "topo/layout.h"

#ifdef HAVE_MPI
#include "engine/open.h"
#include "job.h"
#endif

enum {
    NOT_GIVEN = -1
};

static const char *const mappings[] = {
    [SHC_MAP_BY_SLOT] = "slot", [SHC_MAP_BY_NODE] = "node", NULL};

/* The options that stand for a setting of the cost model. */
enum {
    LINK_RATE,
    LINK_LATENCY,
    LINK_OVERHEAD,
    MEMORY_RATE,
    NUMA_RATE,
    SPEED_COUNT
};

typedef struct speed_option {
    const char *setting;
    char assignment[128]; /* "" unless it is given */
} speed_option;

typedef struct request {
    const char *hosts;     /* NULL for the running job */
    const char *transport; /* of the running job, if it spans hosts */
    const char *xml;
    const char *gpus;
    int mapping;
    bool verify;
    bool json;
    speed_option speeds[SPEED_COUNT];
    topo_query query;
} request;

static shc_status apply_speed(const speed_option *speed, shc_settings *settings)
{
    const char *const assignments[] = {speed->assignment[0] != '\0' ? speed->assignment : NULL,
                                       NULL};
    return shc_settings_apply(settings, assignments);
}

static shc_status parse_speed(const option_row *row, const char *text)
{
    speed_option *speed = row->target;
    snprintf(speed->assignment, sizeof speed->assignment, "%s=%s", speed->setting, text);
    shc_settings trial;
    shc_status status = apply_speed(speed, &trial);
    return status == SHC_OK
               ? SHC_OK
               : shc_fail(status, "%s%s", row->name, shc_last_error() + strlen(speed->setting));
}

static bool read_options(request *asked, int argc, char **argv, int *exit_status)
{
    const size_t most_bytes = (size_t)1 << 40;
    topo_query *query = &asked->query;
    const option_row rows[] = {
        {"--hosts", "LIST", "describe a job: 4x8 is 4 hosts of 8 ranks; 3,1,2 lists each host's",
         option_text, .target = &asked->hosts},
        {"--xml", "FILE", "each host's hwloc topology (default: SHC_TOPOLOGY, or this machine)",
         option_text, .target = &asked->xml},
        {"--map-by", "HOW", "slot fills each host in turn (default); node deals ranks out",
         option_choice, &asked->mapping, .choices = mappings},
        {"--gpus", "LIST", "the GPUs of each host's ranks in turn, by index or PCI address",
         option_text, .target = &asked->gpus},
        {"--dtype", "DTYPE", "the elements' type (default bf16)", option_dtype,
         .target = &query->dtype},
        {"--min", "SIZE", "the smallest size (default 1K)", option_size, &query->min_bytes, 1,
         .most = most_bytes},
        {"--max", "SIZE", "the largest size (default 1G)", option_size, &query->max_bytes, 1,
         .most = most_bytes},
        {"--link-rate", "RATE", "each NIC's speed, such as 25gbit (default: SHC_LINK_RATE)",
         parse_speed, .target = &asked->speeds[LINK_RATE]},
        {"--link-latency", "TIME", "between hosts, such as 1.5us (default: SHC_LINK_LATENCY)",
         parse_speed, .target = &asked->speeds[LINK_LATENCY]},
        {"--link-overhead", "TIME", "a rank's time for a message (default: SHC_LINK_OVERHEAD)",
         parse_speed, .target = &asked->speeds[LINK_OVERHEAD]},
        {"--memory-rate", "RATE", "each rank's, such as 10GB/s (default: SHC_MEMORY_RATE)",
         parse_speed, .target = &asked->speeds[MEMORY_RATE]},
        {"--numa-rate", "RATE", "between NUMA nodes (default: SHC_NUMA_RATE)", parse_speed,
         .target = &asked->speeds[NUMA_RATE]},
        {"--verify", NULL, "prove each algorithm's schedules on this layout (up to 4,096 ranks)",
         option_flag, .target = &asked->verify},
        {"--json", NULL, "print JSON", option_flag, .target = &asked->json},
    };
    const option_table table = {
        .command = "topo",
        .synopsis = "[--hosts LIST [--xml FILE] [--gpus LIST]] [OPTION...]",
        .description = "Shows where ranks sit, and which algorithm each collective gets at each "
                       "size and why, and the peers and memory that a rank needs. "
                       "Under mpirun it shows that job. With --hosts it needs no job and no MPI.\n"
                       "A size is that of the whole, unsharded buffer. Times are the cost model's "
                       "predictions, not measurements. The SHC_ settings apply.",
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
    };
    return options_parse(&table, argc, argv, exit_status);
}

static shc_status check_options(const request *asked)
{
    if (asked->hosts == NULL && (asked->xml != NULL || asked->mapping != NOT_GIVEN)) {
        return shc_fail(SHC_ERR_ARGUMENT, "--xml and --map-by need --hosts: a running job takes "
                                          "them from SHC_TOPOLOGY and from its launcher");
    }
    if (asked->hosts == NULL && asked->gpus != NULL) {
        return shc_fail(
            SHC_ERR_ARGUMENT,
            "--gpus needs --hosts: a rank of a running job has the GPU of its CUDA context");
    }
    if (asked->query.min_bytes > asked->query.max_bytes) {
        return shc_fail(SHC_ERR_ARGUMENT, "--min (%s) is above --max (%s)",
                        format_bytes((double)asked->query.min_bytes).text,
                        format_bytes((double)asked->query.max_bytes).text);
    }
    return SHC_OK;
}

/* A bad list of hosts or GPUs is a bad command line, and changes `failure_status` to say so. */
static shc_status place_described(request *asked, shc_settings *settings, shc_placement **placement,
                                  int *failure_status)
{
    SHC_TRY(shc_settings_load(settings));
    SHC_TRY(shc_plan_check_settings(settings));
    asked->xml = asked->xml != NULL ? asked->xml : settings->topology;
    asked->mapping = asked->mapping != NOT_GIVEN ? asked->mapping : SHC_MAP_BY_SLOT;
    shc_machine *machine;
    SHC_TRY(
        (asked->gpus != NULL ? shc_machine_load_for_gpus : shc_machine_load)(asked->xml, &machine));
    shc_status status = shc_layout_place(asked->hosts, (shc_rank_mapping)asked->mapping,
                                         asked->gpus, machine, placement);
    shc_machine_free(machine);
    if (status == SHC_ERR_ARGUMENT) {
        *failure_status = EXIT_USAGE;
    }
    return status;
}

/* Ends the job before anything is shown, so that no rank waits for a long proof. */
static shc_status place_running(request *asked, shc_settings *settings, shc_placement **placement)
{
#ifdef HAVE_MPI
    mpi_job job;
    job_start(&job, MPI_THREAD_SINGLE);
    *settings = *shc_comm_settings(job.comm);
    asked->transport = job_transport(&job);
    job_require(
        &job, shc_placement_create(shc_comm_placement(job.comm)->locations, job.ranks, placement));
    job_finish(&job);
    return SHC_OK;
#else
    (void)asked;
    (void)settings;
    (void)placement;
    return shc_fail(SHC_ERR_UNSUPPORTED,
                    "this build has no MPI to join a job with: describe one with --hosts");
#endif
}

static void show_origin(const request *asked, json_object *document)
{
    const shc_placement *placement = asked->query.placement;
    if (document != NULL) {
        put_flag(document, "running", asked->hosts == NULL);
        put_integer(document, "ranks", placement->ranks);
        put_text(document, "transport", asked->transport);
        return;
    }
    printf("%d rank%s on %d host%s", placement->ranks, placement->ranks == 1 ? "" : "s",
           placement->host_count, placement->host_count == 1 ? "" : "s");
    if (asked->transport != NULL) {
        printf(", joined by the %s transport", asked->transport);
    }
    if (asked->hosts != NULL) {
        printf(", mapped by %s; not a running job\nEach host is like %s", mappings[asked->mapping],
               asked->xml[0] != '\0' ? format_name(asked->xml).text : "this machine");
    }
    printf("\n");
}

static shc_status show(const request *asked)
{
    json_object *document = asked->json ? document_create() : NULL;
    show_origin(asked, document);
    topo_show_seats(asked->query.placement, document);
    topo_show_plans(&asked->query, document);
    shc_status status = topo_show_footprints(&asked->query, document);
    if (status == SHC_OK && asked->verify) {
        status = topo_show_proofs(&asked->query, document);
    }
    if (document != NULL) {
        document_print(document);
    }
    fflush(stdout);
    return status;
}

int command_topo(int argc, char **argv)
{
    shc_settings settings;
    request asked = {
        .mapping = NOT_GIVEN,
        .speeds = {[LINK_RATE] = {.setting = "SHC_LINK_RATE"},
                   [LINK_LATENCY] = {.setting = "SHC_LINK_LATENCY"},
                   [LINK_OVERHEAD] = {.setting = "SHC_LINK_OVERHEAD"},
                   [MEMORY_RATE] = {.setting = "SHC_MEMORY_RATE"},
                   [NUMA_RATE] = {.setting = "SHC_NUMA_RATE"}},
        .query = {.settings = &settings,
                  .dtype = SHC_BF16,
                  .min_bytes = 1 << 10,
                  .max_bytes = 1 << 30},
    };
    int exit_status;
    if (!read_options(&asked, argc, argv, &exit_status)) {
        return exit_status;
    }
    if (check_options(&asked) != SHC_OK) {
        return command_fail(EXIT_USAGE);
    }
    shc_placement *placement = NULL;
    int failure_status = EXIT_FAILURE;
    shc_status status = asked.hosts != NULL
                            ? place_described(&asked, &settings, &placement, &failure_status)
                            : place_running(&asked, &settings, &placement);
    for (int i = 0; status == SHC_OK && i < SPEED_COUNT; i++) {
        status = apply_speed(&asked.speeds[i], &settings);
    }
    if (status == SHC_OK && shc_speaks_for_job()) {
        asked.query.placement = placement;
        status = show(&asked);
    }
    shc_placement_free(placement);
    return status == SHC_OK ? EXIT_SUCCESS : command_fail(failure_status);
}
