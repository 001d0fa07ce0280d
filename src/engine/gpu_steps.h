/* What a lane does besides, in a call whose work is queued on a stream.
 *
 * A step that computes only queues its work. A step that lets anyone else at a value, or at the
 * cells that it was in, first waits until the stream is idle. So four lanes keep the GPU, the copy
 * engines and the network busy at once, and nothing on the GPU ever waits for a peer.
 *
 * Where values stay on the GPU, each cell has a twin at the same offset in host memory, through
 * which it meets a network that takes no device memory. */
#ifndef SHC_ENGINE_GPU_STEPS_H
#define SHC_ENGINE_GPU_STEPS_H

#include "engine/lane.h"
#include "transport/shm.h"

/* Each clears *is_ready if it must be called again. */

/* Completes the message of the step's value, where the network will read it. */
shc_status shc_gpu_prepare_send(shc_comm *comm, shc_lane *lane, bool *is_ready);

/* After a message has come: brings its header to the host. */
shc_status shc_gpu_fetch_header(shc_comm *comm, shc_lane *lane, bool *is_ready);

/* After its header has been checked: brings its value to the GPU. */
void shc_gpu_accept_message(shc_comm *comm, shc_lane *lane);

/* Whether host-mates can map the caller's memory at `view`, whose region it then sets. */
bool shc_gpu_lend(shc_comm *comm, const shc_lane *lane, int source, shc_view *view, size_t bytes);

/* Lets the GPU reach what a mate has lent, and moves the view's base to where it does. */
shc_status shc_gpu_borrow(shc_comm *comm, const shc_lane *lane, int mate, shc_view *view);

#endif
