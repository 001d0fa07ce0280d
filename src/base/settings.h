/* The one table of settings. Nothing else in the library reads an SHC_ variable. */
#ifndef SHC_BASE_SETTINGS_H
#define SHC_BASE_SETTINGS_H

#include "base/util.h"

typedef enum shc_algorithm_id {
    SHC_ALGORITHM_AUTO,
    SHC_ALGORITHM_DIRECT,
    SHC_ALGORITHM_RING,
    SHC_ALGORITHM_HIER,
    SHC_ALGORITHM_LOG,
    SHC_ALGORITHM_END
} shc_algorithm_id;

typedef enum shc_transport_id {
    SHC_TRANSPORT_AUTO,
    SHC_TRANSPORT_UCX,
    SHC_TRANSPORT_MPI
} shc_transport_id;

typedef enum shc_on_fault {
    SHC_ON_FAULT_ABORT,
    SHC_ON_FAULT_REPORT
} shc_on_fault;

typedef enum shc_ipc_use {
    SHC_IPC_SCRATCH,
    SHC_IPC_BUFFERS,
    SHC_IPC_OFF
} shc_ipc_use;

typedef enum shc_slicing {
    SHC_SLICES_AUTO, /* as for the host, until a communicator has decided */
    SHC_SLICES_HOST,
    SHC_SLICES_GPU
} shc_slicing;

#define SHC_HOST_BYTES 65
#define SHC_PATH_BYTES 1024

/* Every number is a uint64_t, so that the table can treat them alike. */
typedef struct shc_settings {
    uint64_t algorithm; /* shc_algorithm_id */
    uint64_t transport; /* shc_transport_id */
    uint64_t connect_timeout_ns;
    uint64_t warn_after_ns;
    uint64_t timeout_ns;
    uint64_t threaded;
    uint64_t on_fault; /* shc_on_fault */
    uint64_t check;
    uint64_t accelerate;
    uint64_t verbose;
    uint64_t fp32_partials;
    uint64_t fixed_order;
    uint64_t link_bits_per_s; /* these five are 0 for auto */
    uint64_t link_latency_ns;
    uint64_t link_overhead_ns;
    uint64_t memory_bits_per_s;
    uint64_t numa_bits_per_s;
    uint64_t read_cache_bytes;
    uint64_t slices;   /* shc_slicing */
    uint64_t cuda_ipc; /* shc_ipc_use */
    uint64_t cuda_direct;
    char kernel[16];
    char host[SHC_HOST_BYTES];
    char interface[16];
    char topology[SHC_PATH_BYTES];
    char ucx_library[SHC_PATH_BYTES];
    char dir[SHC_PATH_BYTES];
    char report[SHC_PATH_BYTES];
} shc_settings;

typedef enum shc_setting_type {
    SHC_SETTING_CHOICE,
    SHC_SETTING_FLAG,
    SHC_SETTING_SECONDS,
    SHC_SETTING_BYTES,
    SHC_SETTING_RATE,  /* bits a second, or 0 for auto */
    SHC_SETTING_DELAY, /* nanoseconds, or 0 for auto */
    SHC_SETTING_TEXT
} shc_setting_type;

typedef struct shc_setting {
    const char *name;
    shc_setting_type type;
    bool must_match;            /* all ranks of a communicator need the same value */
    const char *fallback;       /* the default, as a user would write it */
    const char *const *choices; /* NULL-terminated, for a choice */
    uint64_t least;             /* for a size: whole MiB */
    uint64_t most;
    const char *help;
    size_t offset; /* of its field in shc_settings */
    size_t bytes;
} shc_setting;

#define SHC_SETTING_COUNT 28

/* The table has SHC_SETTING_COUNT rows. */
SHC_PRIVATE const shc_setting *shc_settings_table(void);

/* The defaults, and over them the environment. Warns, once a process, of unknown SHC_ variables.
 * After a bad value, the other settings are still loaded. */
SHC_PRIVATE shc_status shc_settings_load(shc_settings *settings);

/* The same, with other defaults for some, as shc_settings_apply() takes them. */
shc_status shc_settings_load_over(shc_settings *settings, const char *const *defaults);

/* Applies a NULL-terminated list of "NAME=value", or NULL. An unknown name is an error here. */
SHC_PRIVATE shc_status shc_settings_apply(shc_settings *settings, const char *const *assignments);

/* Sets one from `text`, or after an error leaves it as it was. */
shc_status shc_setting_parse(const shc_setting *setting, const char *text, shc_settings *settings);

/* Writes a setting's value as a user would. */
SHC_PRIVATE void shc_setting_format(const shc_setting *setting, const shc_settings *settings,
                                    char *text, size_t capacity);

#endif
