/* The one table of settings, and where their values come from. */
#include "base/settings.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

#define FIELD(field) \
    .offset = offsetof(shc_settings, field), .bytes = sizeof(((shc_settings *)0)->field)

static const char *const algorithms[] = {"auto", "direct", "ring", "hier", "log", NULL};
static const char *const transports[] = {"auto", "ucx", "mpi", NULL};
static const char *const slicings[] = {"auto", "host", "gpu", NULL};
static const char *const ipc_uses[] = {"scratch", "buffers", "off", NULL};
static const char *const reactions[] = {"abort", "report", NULL};

static const shc_setting table[] = {
    {.name = "SHC_ALGORITHM",
     .type = SHC_SETTING_CHOICE,
     .choices = algorithms,
     .fallback = "auto",
     .must_match = true,
     FIELD(algorithm),
     .help =
         "The algorithm of every collective. With auto, the cost model picks one for each call."},
    {.name = "SHC_TRANSPORT",
     .type = SHC_SETTING_CHOICE,
     .choices = transports,
     .fallback = "auto",
     .must_match = true,
     FIELD(transport),
     .help = "What carries data between hosts. With auto it is UCX if that works on all ranks, and "
             "otherwise MPI. A split uses its parent's."},
    {.name = "SHC_UCX_LIBRARY",
     .type = SHC_SETTING_TEXT,
     .fallback = "",
     FIELD(ucx_library),
     .help = "The path of the libucp to load, in place of the one that the process has or else "
             "the one that shardcoll was built with. A process loads only one."},
    {.name = "SHC_CONNECT_TIMEOUT",
     .type = SHC_SETTING_SECONDS,
     .fallback = "20",
     FIELD(connect_timeout_ns),
     .help = "Seconds for which a creation tries to reach other hosts over a transport, while all "
             "their ranks are running. 0 is for ever."},
    {.name = "SHC_WARN_AFTER",
     .type = SHC_SETTING_SECONDS,
     .fallback = "30",
     FIELD(warn_after_ns),
     .help = "Seconds of waiting without progress before a straggler or a broken network is "
             "reported. 0 is never."},
    {.name = "SHC_TIMEOUT",
     .type = SHC_SETTING_SECONDS,
     .fallback = "1800",
     FIELD(timeout_ns),
     .help = "Seconds without progress before a wait, or a loop of shc_test, fails. 0 is never. A "
             "spell in which the library could not run, as in a suspended job, counts as one "
             "second. The plugin's default is 0."},
    {.name = "SHC_THREADED",
     .type = SHC_SETTING_FLAG,
     .fallback = "0",
     FIELD(threaded),
     .help = "Says that while one thread waits, another may yet make the call that releases it. A "
             "cycle of waits is then only a suspected deadlock, which draws a warning and fails at "
             "SHC_TIMEOUT. The plugin's default is 1 for NCCL and under MPI_THREAD_MULTIPLE."},
    {.name = "SHC_ON_FAULT",
     .type = SHC_SETTING_CHOICE,
     .choices = reactions,
     .fallback = "abort",
     FIELD(on_fault),
     .help = "What the plugin does once it has reported a fault: end every rank with status 86, or "
             "let the job run on, as for a debugger."},
    {.name = "SHC_CHECK",
     .type = SHC_SETTING_FLAG,
     .fallback = "0",
     FIELD(check),
     .help = "Has the plugin compare each of MPI's collectives between the ranks before any data "
             "moves, at the cost of a small all-reduce."},
    {.name = "SHC_ACCELERATE",
     .type = SHC_SETTING_FLAG,
     .fallback = "0",
     FIELD(accelerate),
     .help = "Has the plugin run MPI's reduce-scatters, all-gathers and all-reduce on shardcoll."},
    {.name = "SHC_VERBOSE",
     .type = SHC_SETTING_FLAG,
     .fallback = "0",
     FIELD(verbose),
     .help = "Has the plugin say, in rank 0's MPI_Finalize, how many calls it has watched and "
             "accelerated."},
    {.name = "SHC_DIR",
     .type = SHC_SETTING_TEXT,
     .fallback = "",
     FIELD(dir),
     .help =
         "Where each host keeps its ranks' records, in place of /dev/shm/shardcoll-UID. It should "
         "be local to the host. A rank's first communicator decides this and the next two."},
    {.name = "SHC_REPORT",
     .type = SHC_SETTING_TEXT,
     .fallback = "",
     FIELD(report),
     .help = "The path of the JSON report, on the host of the rank that writes it, in place of "
             "report.json beside the job's records."},
    {.name = "SHC_INTERFACE",
     .type = SHC_SETTING_TEXT,
     .fallback = "",
     FIELD(interface),
     .help = "The one network interface, such as eth0, on which watchdogs of other hosts reach "
             "this one. Without it, a job that spans hosts listens on all, and tells of its first "
             "four addresses."},
    {.name = "SHC_FP32_PARTIALS",
     .type = SHC_SETTING_FLAG,
     .fallback = "0",
     .must_match = true,
     FIELD(fp32_partials),
     .help = "Sends each host's partial sum of 16-bit floats as fp32. The result is then rounded "
             "once instead of twice, for twice the bytes between hosts."},
    {.name = "SHC_FIXED_ORDER",
     .type = SHC_SETTING_FLAG,
     .fallback = "0",
     .must_match = true,
     FIELD(fixed_order),
     .help = "Adds in one order for all message and bucket sizes, by always reducing with direct "
             "on one host and with hier on several."},
    {.name = "SHC_LINK_RATE",
     .type = SHC_SETTING_RATE,
     .fallback = "auto",
     .must_match = true,
     FIELD(link_bits_per_s),
     .help =
         "The speed of each NIC, one way, for the cost model: such as 25gbit or 3GB/s. It limits "
         "nothing. With auto it is the slowest that hwloc or UCX reports, or else 10gbit."},
    {.name = "SHC_LINK_LATENCY",
     .type = SHC_SETTING_DELAY,
     .fallback = "auto",
     .must_match = true,
     FIELD(link_latency_ns),
     .help = "The time until a short message reaches another host, for the cost model: such as "
             "1.5us or 2ms. With auto it is 10us."},
    {.name = "SHC_LINK_OVERHEAD",
     .type = SHC_SETTING_DELAY,
     .fallback = "auto",
     .must_match = true,
     FIELD(link_overhead_ns),
     .help = "The time that a rank spends on each message to another host, for the cost model. "
             "With auto it is 2us."},
    {.name = "SHC_MEMORY_RATE",
     .type = SHC_SETTING_RATE,
     .fallback = "auto",
     .must_match = true,
     FIELD(memory_bits_per_s),
     .help = "The speed at which each rank reads and writes memory while all do, for the cost "
             "model. With auto it is 20GB/s, or its share of its NUMA node's bandwidth if hwloc "
             "knows that to be less."},
    {.name = "SHC_NUMA_RATE",
     .type = SHC_SETTING_RATE,
     .fallback = "auto",
     .must_match = true,
     FIELD(numa_bits_per_s),
     .help = "The speed between two NUMA nodes of a host, for the cost model. With auto it comes "
             "from hwloc's bandwidths or distances, or else is 30GB/s."},
    {.name = "SHC_READ_CACHE",
     .type = SHC_SETTING_BYTES,
     .fallback = "16M",
     .least = 1 << 20,
     .most = 256 << 20,
     .must_match = true,
     FIELD(read_cache_bytes),
     .help = "Memory for each rank, in a model that spans hosts, where fetched shards wait for the "
             "host's other ranks. From 1M to 256M."},
    {.name = "SHC_SLICES",
     .type = SHC_SETTING_CHOICE,
     .choices = slicings,
     .fallback = "auto",
     .must_match = true,
     FIELD(slices),
     .help = "What calls are cut up for: a CPU's cache, or a GPU, whose slices are larger and take "
             "44 MiB of scratch memory. Any buffer works with either. With auto it is gpu if every "
             "rank has a current CUDA context when the communicator is created."},
    {.name = "SHC_CUDA_IPC",
     .type = SHC_SETTING_CHOICE,
     .choices = ipc_uses,
     .fallback = "scratch",
     FIELD(cuda_ipc),
     .help = "What the GPUs of a host map of each other's. With scratch it is the library's own "
             "memory. With buffers it is the caller's too, which saves a copy, but must then not "
             "be freed: see shardcoll-cuda(7). With off, data goes through pinned host memory."},
    {.name = "SHC_CUDA_DIRECT",
     .type = SHC_SETTING_FLAG,
     .fallback = "1",
     FIELD(cuda_direct),
     .help = "Gives device memory straight to UCX or MPI, if they say on every rank that they take "
             "it. Otherwise it goes through pinned host memory."},
    {.name = "SHC_KERNEL",
     .type = SHC_SETTING_TEXT,
     .fallback = "auto",
     FIELD(kernel),
     .help = "The reduction kernel: auto, avx512, avx2, neon or portable. All give the same bits."},
    {.name = "SHC_HOST",
     .type = SHC_SETTING_TEXT,
     .fallback = "",
     FIELD(host),
     .help = "Replaces this rank's host name. Ranks with different names never share memory."},
    {.name = "SHC_TOPOLOGY",
     .type = SHC_SETTING_TEXT,
     .fallback = "",
     FIELD(topology),
     .help = "An hwloc XML file to use in place of this machine's topology."},
};

_Static_assert(SHC_COUNT_OF(table) == SHC_SETTING_COUNT, "SHC_SETTING_COUNT is out of date");

const shc_setting *shc_settings_table(void)
{
    return table;
}

/* The row that "NAME=value" names, or NULL. */
static const shc_setting *find(const char *assignment)
{
    size_t length = strcspn(assignment, "=");
    for (size_t i = 0; i < SHC_COUNT_OF(table); i++) {
        if (strlen(table[i].name) == length && strncmp(table[i].name, assignment, length) == 0) {
            return &table[i];
        }
    }
    return NULL;
}

static void warn_of_unknown_variables(void)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT; /* guards nothing but itself */
    if (atomic_flag_test_and_set(&warned)) {
        return;
    }
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++) {
        if (strncmp(*entry, "SHC_", 4) == 0 && find(*entry) == NULL) {
            shc_warn("warning: %.*s is not a setting, and is ignored: `shardcoll info` lists them",
                     (int)strcspn(*entry, "="), *entry);
        }
    }
}

shc_status shc_settings_load_over(shc_settings *settings, const char *const *defaults)
{
    memset(settings, 0, sizeof *settings);
    warn_of_unknown_variables();
    for (size_t i = 0; i < SHC_COUNT_OF(table); i++) {
        SHC_TRY(shc_setting_parse(&table[i], table[i].fallback, settings));
    }
    shc_status status = shc_settings_apply(settings, defaults);
    for (size_t i = 0; i < SHC_COUNT_OF(table); i++) {
        const char *text = getenv(table[i].name);
        if (text != NULL && text[0] != '\0' &&
            shc_setting_parse(&table[i], text, settings) != SHC_OK) {
            status = SHC_ERR_ARGUMENT;
        }
    }
    return status;
}

shc_status shc_settings_load(shc_settings *settings)
{
    return shc_settings_load_over(settings, NULL);
}

shc_status shc_settings_apply(shc_settings *settings, const char *const *assignments)
{
    for (; assignments != NULL && *assignments != NULL; assignments++) {
        const shc_setting *setting = find(*assignments);
        const char *equals = strchr(*assignments, '=');
        if (setting == NULL || equals == NULL) {
            return shc_fail(
                SHC_ERR_ARGUMENT,
                "config->settings has \"%.80s\", which is not NAME=value for a setting: "
                "`shardcoll info` lists them",
                *assignments);
        }
        SHC_TRY(shc_setting_parse(setting, equals[1] != '\0' ? equals + 1 : setting->fallback,
                                  settings));
    }
    return SHC_OK;
}
