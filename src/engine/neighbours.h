/* What the cards say of the ranks that share a machine. */
#ifndef SHC_ENGINE_NEIGHBOURS_H
#define SHC_ENGINE_NEIGHBOURS_H

#include "engine/opener.h"

/* The ranks on the caller's machine, and on its GPU. */
shc_company shc_neighbours_count(const shc_opener *o);

/* Whether the ranks under the caller's kernel outnumber the CPUs that they may run on. */
bool shc_neighbours_are_crowded(const shc_opener *o);

/* Puts on the caller's card whether it can map the memory of all its neighbours. */
shc_status shc_neighbours_try_attaching(shc_opener *o);

/* Once all cards say that, gives the communicator its placement. */
shc_status shc_neighbours_place(shc_opener *o);

#endif
