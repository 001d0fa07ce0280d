/* Defaults for a library that reads its settings only from the environment.
 *
 * setenv() would free memory under another thread's getenv(), and children would inherit what it
 * set. So `environ` points for a moment at a longer copy, and the program's own is never changed.
 */
#ifndef SHC_TRANSPORT_UCX_ENVIRONMENT_H
#define SHC_TRANSPORT_UCX_ENVIRONMENT_H

#include "base/util.h"

/* Adds each "NAME=value" of a NULL-terminated list, unless the user has set that name. Empty
 * strings are skipped. Overlays must not overlap. */
shc_status shc_environment_overlay(const char *const *defaults);
void shc_environment_restore(void);

#endif
