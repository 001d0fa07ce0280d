/* From a DeepSpeed configuration to an shc_model_config, with DeepSpeed's defaults. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/sized.h"
#include "model/config/reading.h"
#include "model/config/syntax.h"
#include "model/scaling.h"
#include "shardcoll_model.h"

enum {
    MAX_HIDDEN_SIZE = 1 << 24,
    MAX_SHOWN_NAME_BYTES = 400 /* leaves a message room for its cause */
};

static double number_or(const shc_key_value *value, double fallback)
{
    return value->presence == SHC_KEY_GIVEN ? value->number : fallback;
}

static size_t size_or(const shc_key_value *value, size_t fallback)
{
    return value->presence == SHC_KEY_GIVEN ? value->size : fallback;
}

/* For keys whose "auto" a trainer, here the caller, fills in from its own arguments. */
static double number_or_callers(const shc_key_value *value, double callers, double fallback)
{
    return value->presence == SHC_KEY_AUTO ? callers : number_or(value, fallback);
}

static shc_status choose_dtype(const shc_key_value *values, shc_dtype *dtype)
{
    const shc_key_value *fp16 = &values[SHC_USE_FP16];
    const shc_key_value *bf16 = &values[SHC_USE_BF16];
    if (number_or(fp16, 0) != 0 && number_or(bf16, 0) != 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "\"fp16\" (line %d) and \"bf16\" (line %d) are both enabled: choose one",
                        fp16->line, bf16->line);
    }
    bool may_keep_f16 = fp16->presence == SHC_KEY_AUTO;
    bool may_keep_bf16 = bf16->presence == SHC_KEY_AUTO;
    bool keeps = *dtype == SHC_F16    ? may_keep_f16
                 : *dtype == SHC_BF16 ? may_keep_bf16
                                      : may_keep_f16 || may_keep_bf16;
    if (number_or(fp16, 0) != 0) {
        *dtype = SHC_F16;
    } else if (number_or(bf16, 0) != 0) {
        *dtype = SHC_BF16;
    } else if (!keeps) {
        *dtype = SHC_F32;
    }
    return SHC_OK;
}

static void set_gradients(const shc_key_value *values, shc_model_config *config)
{
    config->gradient_op = (shc_op)number_or(&values[SHC_USE_GRADIENT_OP], config->gradient_op);
    config->accumulation_steps =
        (int)number_or(&values[SHC_USE_ACCUMULATION_STEPS], config->accumulation_steps);
    config->gradient_dtype =
        (shc_dtype)number_or(&values[SHC_USE_GRADIENT_DTYPE], config->gradient_dtype);
    config->communication_dtype =
        (shc_dtype)number_or(&values[SHC_USE_COMMUNICATION_DTYPE], SHC_DTYPE_DEFAULT);
    config->overlaps = (int)number_or(&values[SHC_USE_OVERLAP], config->stage == 3);
    config->predivide_factor = number_or(&values[SHC_USE_PREDIVIDE], 1);
    config->max_gradient_norm =
        number_or_callers(&values[SHC_USE_CLIPPING], config->max_gradient_norm, 0);
}

static shc_status set_loss_scale(const shc_key_value *values, shc_model_config *config)
{
    config->loss_scale = number_or(&values[SHC_USE_LOSS_SCALE], 0);
    config->loss_scale_window = 0;
    if (config->loss_scale == 0) {
        config->loss_scale = ldexp(1, (int)number_or(&values[SHC_USE_SCALE_POWER], 16));
        config->loss_scale_window = (int)number_or(&values[SHC_USE_SCALE_WINDOW], 1000);
        if (config->loss_scale_window == 0) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "line %d: \"fp16.loss_scale_window\" must be 1 or more for a dynamic "
                            "loss scale: for a fixed one, set \"fp16.loss_scale\"",
                            values[SHC_USE_SCALE_WINDOW].line);
        }
    }
    config->loss_scale_hysteresis = (int)fmax(number_or(&values[SHC_USE_HYSTERESIS], 2), 1);
    config->min_loss_scale = fmax(number_or(&values[SHC_USE_MIN_SCALE], 1), 1 / SHC_MOST_FACTOR);
    return SHC_OK;
}

static void fill_auto(shc_key_value *value, double elements)
{
    if (value->presence == SHC_KEY_AUTO) {
        value->presence = SHC_KEY_GIVEN;
        value->size = (size_t)elements;
    }
}

static void set_sizes(shc_key_value *values, double hidden_size, shc_model_config *config)
{
    if (hidden_size > 0) { /* as Hugging Face's trainer does */
        fill_auto(&values[SHC_USE_BUCKET], hidden_size * hidden_size);
        fill_auto(&values[SHC_USE_PREFETCH], 0.9 * hidden_size * hidden_size);
        fill_auto(&values[SHC_USE_PARAMETER_PERSISTENCE], 10 * hidden_size);
    }
    config->bucket_bytes = SIZE_MAX;
    config->bucket_elements = size_or(&values[SHC_USE_BUCKET], 500000000);
    config->parameter_persistence_elements =
        size_or(&values[SHC_USE_PARAMETER_PERSISTENCE], 100000);
    config->model_persistence_elements = size_or(&values[SHC_USE_MODEL_PERSISTENCE], SIZE_MAX);
    config->prefetch_elements = size_or(&values[SHC_USE_PREFETCH], 50000000);
    config->max_live_elements = size_or(&values[SHC_USE_MAX_LIVE], 1000000000);
    config->max_reuse_elements = size_or(&values[SHC_USE_MAX_REUSE], 1000000000);
}

static shc_status apply(shc_key_value *values, size_t hidden_size, shc_model_config *config)
{
    config->stage = (int)number_or_callers(&values[SHC_USE_STAGE], config->stage, 0);
    config->shard_ranks = (int)fmax(number_or(&values[SHC_USE_SHARD_RANKS], 0), 0);
    SHC_TRY(choose_dtype(values, &config->dtype));
    set_gradients(values, config);
    if (config->dtype == SHC_F16) {
        SHC_TRY(set_loss_scale(values, config));
    }
    set_sizes(values, (double)hidden_size, config);
    return SHC_OK;
}

/* The end of a path says the most. */
static const char *shown(const char *name)
{
    return name + strlen(name) - shc_min(strlen(name), MAX_SHOWN_NAME_BYTES);
}

static shc_status fail_in(const char *name, shc_status status)
{
    return shc_fail(status, "%s: %s", shown(name), shc_last_error());
}

static void warn(const shc_reading *reading, const char *name)
{
    if (reading->unsupported[0] != '\0') {
        shc_warn("%s: not supported, and ignored: %s", shown(name), reading->unsupported);
    }
    for (size_t i = 0; i < shc_min(reading->stray_count, SHC_MAX_STRAYS); i++) {
        shc_warn("%s: %s", shown(name), reading->strays[i]);
    }
    if (reading->stray_count > SHC_MAX_STRAYS) {
        shc_warn("%s: unknown keys besides those: %zu", shown(name),
                 reading->stray_count - SHC_MAX_STRAYS);
    }
}

shc_status shc_model_config_parse(shc_model_config *config, const char *text, size_t bytes,
                                  const char *name, size_t hidden_size)
{
    SHC_REQUIRE(config);
    SHC_REQUIRE(text);
    if (hidden_size > MAX_HIDDEN_SIZE) {
        return shc_fail(SHC_ERR_ARGUMENT, "hidden_size is %zu, and the limit is %d", hidden_size,
                        MAX_HIDDEN_SIZE);
    }
    name = name != NULL ? name : "the configuration";
    shc_model_config result = SHC_MODEL_CONFIG_INIT;
    SHC_TRY(shc_sized_read(&result, sizeof result, config, "config"));

    shc_reading reading;
    shc_status status = shc_reading_take(&reading, text, bytes);
    if (status == SHC_OK) {
        status = apply(reading.values, hidden_size, &result);
    }
    if (status != SHC_OK) {
        return fail_in(name, status);
    }
    if (shc_speaks_for_job()) {
        warn(&reading, name);
    }
    return shc_sized_write(config, &result, sizeof result, "config");
}

/* Reads until the file ends or `capacity` is reached. */
static shc_status read_text(int file, char *text, size_t capacity, size_t *bytes)
{
    struct stat facts;
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is not a regular file");
    }
    for (*bytes = 0; *bytes < capacity;) {
        ssize_t got = read(file, text + *bytes, capacity - *bytes);
        if (got > 0) {
            *bytes += (size_t)got;
        } else if (got == 0) {
            break;
        } else if (errno != EINTR) {
            return shc_fail(SHC_ERR_SYSTEM, "cannot read it: %s", strerror(errno));
        }
    }
    return SHC_OK;
}

shc_status shc_model_config_read(shc_model_config *config, const char *path, size_t hidden_size)
{
    SHC_REQUIRE(config);
    SHC_REQUIRE(path);
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s: cannot open it: %s", shown(path), strerror(errno));
    }
    const size_t capacity = SHC_CONFIG_MAX_BYTES + 1; /* enough to show that it is too large */
    size_t bytes = 0;
    char *text = malloc(capacity);
    shc_status status = text != NULL ? read_text(file, text, capacity, &bytes)
                                     : shc_fail(SHC_ERR_MEMORY, "out of memory for its text");
    close(file);
    status = status == SHC_OK ? shc_model_config_parse(config, text, bytes, path, hidden_size)
                              : fail_in(path, status);
    free(text);
    return status;
}
