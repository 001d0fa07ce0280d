/* The choices in a shc_model_config: their limits, and what follows from them. Pure. */
#ifndef SHC_MODEL_CHOICES_H
#define SHC_MODEL_CHOICES_H

#include <stdio.h>

#include "base/util.h"
#include "shardcoll_model.h"

/* Checks the caller's config, which may be NULL, for a model on `ranks`. In the result,
 * `shard_ranks` is the real number. */
SHC_PRIVATE shc_status shc_choices_read(const shc_model_config *given, int ranks,
                                        shc_model_config *config);

/* Refuses a factor that fp32 could not apply and take back. */
shc_status shc_check_factor(const char *name, double factor);

/* Those on which ranks must agree, as lines that each end with a NUL. */
void shc_choices_write(const shc_model_config *config, FILE *out);

/* Whether a rank adds up the gradients of several passes before it reduces them. */
static inline bool shc_accumulates_locally(const shc_model_config *config)
{
    return config->stage <= 1 && config->accumulation_steps > 1;
}

#endif
