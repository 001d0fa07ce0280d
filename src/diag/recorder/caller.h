/* Where the calling thread is in its program. */
#ifndef SHC_DIAG_CALLER_H
#define SHC_DIAG_CALLER_H

#include "diag/record.h"

typedef struct shc_caller {
    const void *address; /* to which its latest library call returns */
    uint64_t frame_key;  /* of the innermost frame that it gave itself, or 0 */
    int32_t thread;      /* 0 until it is first needed */
} shc_caller;

extern _Thread_local shc_caller shc_this_caller;

/* The first thing in every public function that may post a call or wait. */
#define SHC_NOTE_CALLER() (shc_this_caller.address = __builtin_return_address(0))

/* The same, for our other libraries. */
SHC_PRIVATE void shc_note_caller(const void *address);

static inline uint64_t shc_caller_key_of(const shc_caller *caller)
{
    return caller->frame_key != 0 ? caller->frame_key : (uintptr_t)caller->address;
}

static inline uint64_t shc_caller_key(void)
{
    return shc_caller_key_of(&shc_this_caller);
}

int32_t shc_caller_thread(void);

/* Describes the place that shc_caller_key() stands for. */
void shc_caller_describe(shc_site *site);

/* With NULL, the thread's place is its return address again. */
void shc_caller_set_frame(const shc_site *frame);

#endif
