/* The dynamic loss scale, and clipping. */
#include "model/scaling.h"

shc_loss_scale shc_next_loss_scale(const shc_model_config *config, shc_loss_scale scale,
                                   bool has_overflow)
{
    if (config->loss_scale_window == 0) {
        return scale;
    }
    if (has_overflow) {
        scale.clean_steps = 0;
        scale.overflows += scale.overflows < config->loss_scale_hysteresis;
        if (scale.overflows == config->loss_scale_hysteresis &&
            scale.value > config->min_loss_scale) {
            double half = scale.value / 2;
            scale.value = half > config->min_loss_scale ? half : config->min_loss_scale;
        }
    } else if (++scale.clean_steps == config->loss_scale_window) {
        double twice = 2 * scale.value;
        scale = (shc_loss_scale){.value = twice <= SHC_MOST_FACTOR ? twice : scale.value};
    }
    return scale;
}

double shc_clip_factor(const shc_model_config *config, double norm)
{
    double padded = norm + 1e-6;
    double limit = config->max_gradient_norm;
    return limit > 0 && padded > limit ? limit / padded : 1;
}
