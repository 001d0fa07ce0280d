/* The first round of opening a communicator. */
#ifndef SHC_ENGINE_INTRODUCTION_H
#define SHC_ENGINE_INTRODUCTION_H

#include "engine/opener.h"

/* Gives the communicator its settings and its engine, and fills in the caller's card. */
shc_status shc_introduce(shc_opener *o, const shc_config *config);

/* Refuses ranks of another job, and settings that must match and do not. */
shc_status shc_introductions_compare(const shc_opener *o);

#endif
