/* The few functions of the CUDA driver that tell how far a stream has come. None of them waits for
 * the device. */
#ifndef SHC_PRELOAD_NCCL_DRIVER_H
#define SHC_PRELOAD_NCCL_DRIVER_H

#include <cuda.h>

#include "base/util.h"

/* These two are the first that a communicator needs. They fail if the program has no driver loaded.
 */
shc_status shc_driver_is_capturing(CUstream stream, bool *is_capturing);
shc_status shc_driver_context(CUstream stream, CUcontext *context);

/* Puts *event at the end of the stream. If it is NULL, it is made first. */
shc_status shc_driver_mark(CUcontext context, CUstream stream, CUevent *event);

void shc_driver_destroy(CUcontext context, const CUevent *events, size_t count);

/* Only for a thread of our own, whose context and capture mode it changes. */
shc_status shc_driver_has_passed(CUcontext context, CUevent event, bool *has_passed);

#endif
