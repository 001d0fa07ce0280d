/* The persistence policy: which parameters stay resident. Pure, if the caller's own rule is. */
#ifndef SHC_MODEL_PERSISTENCE_H
#define SHC_MODEL_PERSISTENCE_H

#include "model/declaration.h"

/* Sets `persists` in each original parameter. */
SHC_PRIVATE void shc_persistence_decide(shc_declaration *declaration);

#endif
