/* The shim is what users preload, into shells and launchers as well as ranks. So it needs only
 * libc, and has no constructor. Its functions pass each call on, until the program starts a library
 * that one of our modules can watch. */
#ifndef SHC_PRELOAD_SHIM_H
#define SHC_PRELOAD_SHIM_H

#include <stdatomic.h>
#include <stdbool.h>

#define SHC_EXPORT __attribute__((visibility("default")))

/* The function that the program would have called without us, or NULL. It is found even in a
 * library that was loaded privately, as Python's are. `caller` is an address in the calling code.
 */
void *shc_shim_find(const char *name, const void *caller);

/* The same, but remembered in *cache. If there is none, it says so. */
void *shc_shim_next(_Atomic(void *) *cache, const char *name, const void *caller);

/* Loads the module of that file name from the shim's own folder, and returns one of its symbols.
 * After a failure, which it explains, it returns NULL. */
void *shc_shim_load(const char *file, const char *symbol);

/* Writes one line, unless a launcher has made this process a rank other than 0. */
void shc_shim_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
