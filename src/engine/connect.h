/* Joins the hosts of a communicator that is being opened. All ranks choose the network from the
 * same cards, so all choose the same. */
#ifndef SHC_ENGINE_CONNECT_H
#define SHC_ENGINE_CONNECT_H

#include "engine/opener.h"

/* Before the first round: puts on the card its address on the network that it has so far. */
shc_status shc_connect_introduce(shc_opener *o);

/* Before the third: opens UCX if that may be needed, and says on the card how that went. */
shc_status shc_connect_prepare(shc_opener *o);

/* After the third: chooses the network, and sees that it works. */
shc_status shc_connect_hosts(shc_opener *o);

/* At the end, however it went: gives up the network that the communicator has not taken. */
void shc_connect_leave_spare(shc_opener *o);

#endif
