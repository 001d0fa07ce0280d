/* The persistence policy: which parameters stay resident. Pure. */
#ifndef SHC_MODEL_PERSISTENCE_H
#define SHC_MODEL_PERSISTENCE_H

#include "model/declaration.h"

/* Sets persists[p] for each parameter. */
void shc_persistence_decide(const shc_declaration *declaration, bool *persists);

#endif
