/* shardcoll info: the version, the kernels, and the settings as this process sees them. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/settings.h"
#include "command.h"
#include "kernel/kernel.h"
#include "options.h"
#include "output.h"
#include "schedule/plan.h"
#include "topo/machine.h"

#ifdef HAVE_MPI
static const bool built_with_mpi = true;
#else
static const bool built_with_mpi = false;
#endif
#ifdef HAVE_CUDA
static const bool built_with_cuda = true;
#else
static const bool built_with_cuda = false;
#endif
#ifdef HAVE_UCX
static const bool built_with_ucx = true;
#else
static const bool built_with_ucx = false;
#endif

static void print_setting(const shc_setting *setting, const shc_settings *settings)
{
    char value[SHC_PATH_BYTES];
    shc_setting_format(setting, settings, value, sizeof value);
    shc_make_printable(value);
    printf("\n%s=%s\n", setting->name, value);
    print_wrapped(setting->help, 0, 4);
    printf("    Default: %s.", setting->fallback[0] != '\0' ? setting->fallback : "none");
    for (int i = 0; setting->choices != NULL && setting->choices[i] != NULL; i++) {
        printf("%s %s%s", i == 0 ? " One of" : "", setting->choices[i],
               setting->choices[i + 1] != NULL ? "," : ".");
    }
    printf("%s\n", setting->must_match ? " Equal on all ranks." : "");
}

static void print_text(const shc_settings *settings, const shc_kernel *chosen)
{
    printf("shardcoll %s, built %s MPI, %s UCX and %s CUDA\n\nKernels:\n", shc_version(),
           built_with_mpi ? "with" : "without", built_with_ucx ? "with" : "without",
           built_with_cuda ? "with" : "without");
    for (const shc_kernel *const *kernel = shc_kernels(); *kernel != NULL; kernel++) {
        const char *state = (*kernel)->runs_here() ? "runs here" : "not on this CPU";
        printf("  %-10s%s\n", (*kernel)->name, *kernel == chosen ? "chosen" : state);
    }
    for (int i = 0; i < SHC_SETTING_COUNT; i++) {
        print_setting(&shc_settings_table()[i], settings);
    }
}

static void put_setting(json_object *row, const shc_setting *setting, const shc_settings *settings)
{
    char value[SHC_PATH_BYTES];
    shc_setting_format(setting, settings, value, sizeof value);
    put_text(row, "name", setting->name);
    put_text(row, "value", value);
    put_text(row, "default", setting->fallback);
    if (setting->choices != NULL) {
        json_object *choices = put_array(row, "choices");
        for (const char *const *choice = setting->choices; *choice != NULL; choice++) {
            put_text(choices, NULL, *choice);
        }
    }
    put_flag(row, "must_match", setting->must_match);
    put_text(row, "help", setting->help);
}

static void print_json(const shc_settings *settings, const shc_kernel *chosen)
{
    json_object *document = document_create();
    put_text(document, "version", shc_version());
    put_flag(document, "mpi", built_with_mpi);
    put_flag(document, "ucx", built_with_ucx);
    put_flag(document, "cuda", built_with_cuda);
    put_text(document, "kernel", chosen->name);
    json_object *kernels = put_array(document, "kernels");
    for (const shc_kernel *const *kernel = shc_kernels(); *kernel != NULL; kernel++) {
        json_object *row = put_object(kernels, NULL);
        put_text(row, "name", (*kernel)->name);
        put_flag(row, "runs_here", (*kernel)->runs_here());
    }
    json_object *rows = put_array(document, "settings");
    for (int i = 0; i < SHC_SETTING_COUNT; i++) {
        put_setting(put_object(rows, NULL), &shc_settings_table()[i], settings);
    }
    document_print(document);
}

/* Refuses the settings that a job would refuse on this host. */
static shc_status load_settings(shc_settings *settings, const shc_kernel **chosen)
{
    SHC_TRY(shc_settings_load(settings));
    SHC_TRY(shc_plan_check_settings(settings));
    SHC_TRY(shc_kernel_choose(settings->kernel, chosen));
    if (settings->topology[0] != '\0') {
        shc_machine *machine;
        shc_status status = shc_machine_load(settings->topology, &machine);
        if (status != SHC_OK) {
            return shc_fail(status, "SHC_TOPOLOGY: %s", shc_last_error());
        }
        shc_machine_free(machine);
    }
    return SHC_OK;
}

int command_info(int argc, char **argv)
{
    bool json = false;
    const option_row rows[] = {
        {.name = "--json", .help = "print JSON", .parse = option_flag, .target = &json},
    };
    const option_table table = {
        .command = "info",
        .synopsis = "[--json]",
        .description = "Shows the version, the reduction kernels of this build, and every setting "
                       "with the value that it has in this environment.",
        .rows = rows,
        .row_count = SHC_COUNT_OF(rows),
    };
    int exit_status;
    if (!options_parse(&table, argc, argv, &exit_status)) {
        return exit_status;
    }
    shc_settings settings;
    const shc_kernel *chosen;
    if (load_settings(&settings, &chosen) != SHC_OK) {
        return command_fail(EXIT_FAILURE);
    }
    if (shc_speaks_for_job()) {
        (json ? print_json : print_text)(&settings, chosen);
    }
    return EXIT_SUCCESS;
}
