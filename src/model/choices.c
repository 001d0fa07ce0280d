/* Checks a model's config, and puts it into words. */
#include "model/choices.h"

#include <limits.h>
#include <math.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/sized.h"
#include "model/scaling.h"

#define MOST_HOST_COPY_BYTES ((size_t)1 << 48)

shc_status shc_check_factor(const char *name, double factor)
{
    if (!(factor >= 1 / SHC_MOST_FACTOR && factor <= SHC_MOST_FACTOR)) {
        return shc_fail(SHC_ERR_ARGUMENT, "%s is %g: it must be from 2^-64 to 2^64", name, factor);
    }
    return SHC_OK;
}

static shc_status check_number(const char *field, int number, int least, int most)
{
    if (number < least || number > most) {
        return shc_fail(SHC_ERR_ARGUMENT, "config->%s is %d: it must be from %d to %d", field,
                        number, least, most);
    }
    return SHC_OK;
}

static shc_status check_dtype(const char *field, shc_dtype dtype)
{
    if (dtype != SHC_DTYPE_DEFAULT && !shc_dtype_uses_f32(dtype)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "config->%s is %d: it must be SHC_F32, SHC_BF16, SHC_F16 or "
                        "SHC_DTYPE_DEFAULT",
                        field, (int)dtype);
    }
    return SHC_OK;
}

static shc_status check_gradients(const shc_model_config *config)
{
    if (config->gradient_op != SHC_AVG && config->gradient_op != SHC_SUM) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "config->gradient_op is %d: it must be SHC_AVG or SHC_SUM",
                        (int)config->gradient_op);
    }
    if (!isfinite(config->max_gradient_norm) || config->max_gradient_norm < 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "config->max_gradient_norm is %g: it must be positive, or 0 for no limit",
                        config->max_gradient_norm);
    }
    SHC_TRY(check_number("accumulation_steps", config->accumulation_steps, 1, INT_MAX));
    SHC_TRY(check_dtype("gradient_dtype", config->gradient_dtype));
    SHC_TRY(check_dtype("communication_dtype", config->communication_dtype));
    SHC_TRY(shc_check_factor("config->predivide_factor", config->predivide_factor));
    SHC_TRY(shc_check_factor("config->loss_scale", config->loss_scale));
    SHC_TRY(shc_check_factor("config->min_loss_scale", config->min_loss_scale));
    SHC_TRY(check_number("loss_scale_window", config->loss_scale_window, 0, INT_MAX));
    return check_number("loss_scale_hysteresis", config->loss_scale_hysteresis, 1, INT_MAX);
}

static shc_status check_sharding(const shc_model_config *config, int ranks)
{
    SHC_TRY(check_number("stage", config->stage, 0, 3));
    if (config->shard_ranks < 0 || (config->shard_ranks > 0 && ranks % config->shard_ranks != 0)) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "config->shard_ranks is %d: it must divide the %d ranks, or be 0 for all",
                        config->shard_ranks, ranks);
    }
    if (config->host_copy_bytes > MOST_HOST_COPY_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "config->host_copy_bytes is %zu: it is set aside at commit, so it must fit "
                        "in a host's memory",
                        config->host_copy_bytes);
    }
    SHC_TRY(check_number("memory", (int)config->memory, SHC_MEMORY_HOST, SHC_MEMORY_CUDA));
    if (config->memory == SHC_MEMORY_CUDA && config->host_copy_bytes != 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "config->host_copy_bytes is set, but only a model in "
                                          "host memory can share its gathered copies");
    }
    if (config->dtype != SHC_DTYPE_DEFAULT && shc_dtype_bytes(config->dtype) == 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "config->dtype is %d, which is not a dtype",
                        (int)config->dtype);
    }
    return SHC_OK;
}

shc_status shc_choices_read(const shc_model_config *given, int ranks, shc_model_config *config)
{
    shc_model_config read = SHC_MODEL_CONFIG_INIT;
    SHC_TRY(shc_sized_read(&read, sizeof read, given, "config"));
    SHC_TRY(check_sharding(&read, ranks));
    SHC_TRY(check_gradients(&read));
    read.shard_ranks = read.stage == 0 ? 1 : read.shard_ranks == 0 ? ranks : read.shard_ranks;
    read.host_copy_bytes = read.stage == 3 ? read.host_copy_bytes : 0;
    *config = read;
    return SHC_OK;
}

static const char *dtype_text(shc_dtype dtype)
{
    return dtype == SHC_DTYPE_DEFAULT ? "default" : shc_dtype_name(dtype);
}

#define WRITE(field, format, value) fprintf(out, #field " " format "%c", value(config->field), '\0')

void shc_choices_write(const shc_model_config *config, FILE *out)
{
    WRITE(stage, "%d", +);
    WRITE(shard_ranks, "%d", +);
    WRITE(gradient_op, "%s", shc_op_name);
    WRITE(accumulation_steps, "%d", +);
    WRITE(gradient_dtype, "%s", dtype_text);
    WRITE(communication_dtype, "%s", dtype_text);
    WRITE(overlaps, "%d", !!);
    WRITE(bucket_bytes, "%zu", +);
    WRITE(bucket_elements, "%zu", +);
    WRITE(predivide_factor, "%.17g", +);
    WRITE(max_gradient_norm, "%.17g", +);
    WRITE(loss_scale, "%.17g", +);
    WRITE(loss_scale_window, "%d", +);
    WRITE(loss_scale_hysteresis, "%d", +);
    WRITE(min_loss_scale, "%.17g", +);
    WRITE(parameter_persistence_elements, "%zu", +);
    WRITE(model_persistence_elements, "%zu", +);
    WRITE(host_copy_bytes, "%zu", +);
}
