/* Reads records. Their bytes may be anything. */
#ifndef SHC_DIAG_READER_H
#define SHC_DIAG_READER_H

#include "diag/survey.h"

/* `data` is aligned as by malloc(). Takes the latest `depth` calls, all sites, and the program's
 * own frames. While the rank may be `writing`, a part with a wrong seal is left out; otherwise it
 * is an error. `door` may be NULL. */
shc_status shc_record_parse(const void *data, size_t bytes, bool writing, size_t depth,
                            shc_state *state, shc_door *door);

/* The same for an open file. It also finds out what has become of the process. */
shc_status shc_record_read(int fd, size_t depth, shc_state *state, shc_door *door);

/* Only the head, with no promise that its texts and numbers are sound. */
shc_status shc_record_read_head(int fd, shc_state_head *head);

/* shc_record_read() by path, which an error names. */
SHC_PRIVATE shc_status shc_record_load(const char *path, size_t depth, shc_state *state,
                                       shc_door *door);

#endif
