/* The policies that scale gradients, with the meanings that they have in DeepSpeed. Pure. */
#ifndef SHC_MODEL_SCALING_H
#define SHC_MODEL_SCALING_H

#include "base/util.h"
#include "shardcoll_model.h"

#define SHC_MOST_FACTOR 0x1p64

typedef struct shc_loss_scale {
    double value;
    int clean_steps; /* since the last overflow or doubling */
    int overflows;   /* since the last doubling, up to the hysteresis */
} shc_loss_scale;

/* The scale after a step. */
shc_loss_scale shc_next_loss_scale(const shc_model_config *config, shc_loss_scale scale,
                                   bool has_overflow);

/* What brings gradients of a finite norm within the config's limit. */
double shc_clip_factor(const shc_model_config *config, double norm);

#endif
