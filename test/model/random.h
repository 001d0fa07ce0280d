/* Seeded random models and training, for any case that wants variety. */
#ifndef SHC_TEST_MODEL_RANDOM_H
#define SHC_TEST_MODEL_RANDOM_H

#include "model/toy.h"

toy *random_model(const test_rank *self, shc_comm *comm, uint64_t seed);

/* Some steps in which every rank takes its own path. All is checked against the reference. */
void random_training(toy *net, uint64_t seed);

#endif
