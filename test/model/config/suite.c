/* Runs the reader of DeepSpeed configurations, and shows what came of it. */
#include "model/config/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/dtype.h"

shc_model_config callers = SHC_MODEL_CONFIG_INIT;
size_t hidden_size;
shc_model_config config;
char warnings[8192];

static char changed[1024];

static shc_status call(const char *path, const char *text, size_t bytes)
{
    int real = dup(STDERR_FILENO);
    int caught = memfd_create("stderr", 0);
    ck_assert_int_eq(dup2(caught, STDERR_FILENO), STDERR_FILENO);
    memcpy(&config, &callers, sizeof config);
    shc_status status = path != NULL
                            ? shc_model_config_read(&config, path, hidden_size)
                            : shc_model_config_parse(&config, text, bytes, "ds.json", hidden_size);
    dup2(real, STDERR_FILENO);
    ssize_t written = pread(caught, warnings, sizeof warnings - 1, 0);
    ck_assert_int_ge(written, 0);
    warnings[written] = '\0';
    close(caught);
    close(real);
    if (status != SHC_OK) { /* so every test of an error checks that it had no other effect */
        ck_assert_mem_eq(&config, &callers, sizeof config);
        ck_assert_str_eq(warnings, "");
    }
    return status;
}

shc_status parse(const char *text)
{
    return call(NULL, text, strlen(text));
}

shc_status parse_bytes(const char *text, size_t bytes)
{
    return call(NULL, text, bytes);
}

shc_status load(const char *path)
{
    return call(path, NULL, 0);
}

static void compare_text(const char *name, const char *value, const char *usual)
{
    size_t used = strlen(changed);
    if (strcmp(value, usual) != 0) {
        snprintf(changed + used, sizeof changed - used, "%s%s=%s", used > 0 ? " " : "", name,
                 value);
    }
}

static void compare_number(const char *name, double value, const char *usual)
{
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    compare_text(name, text, usual);
}

static void compare_size(const char *name, size_t value, const char *usual)
{
    char text[32];
    snprintf(text, sizeof text, "%zu", value);
    compare_text(name, value == SIZE_MAX ? "all" : text, usual);
}

static void compare_dtype(const char *name, shc_dtype value, const char *usual)
{
    compare_text(name, value == SHC_DTYPE_DEFAULT ? "default" : shc_dtype_name(value), usual);
}

const char *changes(void)
{
    changed[0] = '\0';
    compare_number("stage", config.stage, "0");
    compare_number("shard_ranks", config.shard_ranks, "0");
    compare_dtype("dtype", config.dtype, "f32");
    compare_text("op", shc_op_name(config.gradient_op), "avg");
    compare_number("steps", config.accumulation_steps, "1");
    compare_dtype("gradients", config.gradient_dtype, "f32");
    compare_dtype("wire", config.communication_dtype, "default");
    compare_number("overlaps", config.overlaps, "0");
    compare_size("bucket_bytes", config.bucket_bytes, "all");
    compare_size("bucket", config.bucket_elements, "500000000");
    compare_number("predivide", config.predivide_factor, "1");
    compare_number("clip", config.max_gradient_norm, "0");
    compare_number("scale", config.loss_scale, "1");
    compare_number("window", config.loss_scale_window, "0");
    compare_number("hysteresis", config.loss_scale_hysteresis, "1");
    compare_number("min_scale", config.min_loss_scale, "1");
    compare_size("persistence", config.parameter_persistence_elements, "100000");
    compare_size("model_persistence", config.model_persistence_elements, "all");
    compare_size("host_copy", config.host_copy_bytes, "0");
    compare_size("prefetch", config.prefetch_elements, "50000000");
    compare_size("live", config.max_live_elements, "1000000000");
    compare_size("reuse", config.max_reuse_elements, "1000000000");
    return changed;
}

/* The tests themselves may run in a job. */
static void forget_launcher(void)
{
    unsetenv("OMPI_COMM_WORLD_RANK");
    unsetenv("PMIX_RANK");
    unsetenv("PMI_RANK");
    unsetenv("LOCAL_RANK");
}

void unit_add_tests(TCase *tests)
{
    forget_launcher();
    add_syntax_tests(tests);
    add_mapping_tests(tests);
    add_warning_tests(tests);
    add_file_tests(tests);
    add_sample_tests(tests);
}
