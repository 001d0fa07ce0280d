/* Finds the stored tensor of each parameter, by name.
 *
 * A model with a head has its base model's parameters under a prefix, such as "transformer.", and
 * the base model alone does not. Either loads the other's weights. The prefix is one part of a
 * name, it is the same throughout, and it is tried only if some name is missing as it stands. */
#ifndef SHC_CHECKPOINT_MATCH_H
#define SHC_CHECKPOINT_MATCH_H

#include "model/checkpoint/tensors.h"
#include "model/declaration.h"

/* Sets an element of `sources` for each parameter, NULL for one that is tied to another, and then
 * one for each of the extras. */
shc_status shc_match_tensors(const shc_declaration *declaration, const shc_checkpoint *checkpoint,
                             const shc_tensors *tensors, const shc_tensor **sources);

#endif
