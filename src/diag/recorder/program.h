/* What the program says of itself, with shc_set_phase() and shc_set_frames(). It goes into every
 * record of the process. */
#ifndef SHC_DIAG_PROGRAM_H
#define SHC_DIAG_PROGRAM_H

#include "diag/recorder/recorder.h"

/* The recorder gets all that has been said so far, and all that follows. */
void shc_program_attach(shc_recorder *recorder);
void shc_program_detach(shc_recorder *recorder);

/* Long work of the library's own. While any thread is in one, reports show that in place of the
 * program's phase, which is kept. */
void shc_program_begin_chore(const char *name);
void shc_program_end_chore(void);

#endif
