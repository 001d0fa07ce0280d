/* The data of one wave: where each value's slices are, and the steps that compute on them. */
#ifndef SHC_ENGINE_SLICE_H
#define SHC_ENGINE_SLICE_H

#include "engine/request.h"
#include "memory/device.h"

typedef struct shc_slice {
    const shc_request *request;
    const shc_schedule *schedule;
    const shc_device *device;
    shc_view *views;
    size_t part; /* where it starts in each block */
    size_t part_offset;
    bool in_one_part;
    bool own_is_delivered; /* the input has been copied to the output */
    /* ends[p] elements of this wave belong to the blocks before position p of the order. */
    size_t *ends;
} shc_slice;

/* Makes `slice` the request's next wave. */
void shc_slice_next(shc_slice *slice, shc_request *request, shc_view *views);

/* The size of a value when its slices are packed. */
size_t shc_slice_bytes(const shc_slice *slice, int value);

/* Runs a COPY, STAGE or REDUCE. */
void shc_slice_compute(shc_slice *slice, const shc_step *step);

/* For a STAGE: a view of the caller's buffer that could stand for the staged value, and how many
 * bytes from its base are used. Returns false if there is none. */
bool shc_slice_view_source(const shc_slice *slice, const shc_step *step, shc_view *view,
                           size_t *bytes);

#endif
