/* Sees at a communicator's creation that its hosts can reach each other.
 *
 * Each rank trades an empty message with its proxy on a few other hosts, and with one rank on
 * another rail. So every rank's NIC is tried, and every pair of hosts while there are at most eight
 * times as many hosts as ranks on one. Beyond that, a broken link shows when it is first needed, as
 * a report of the watchdog. */
#ifndef SHC_ENGINE_GREETING_H
#define SHC_ENGINE_GREETING_H

#include "engine/opener.h"

/* Takes one round or two, of which `status` is this rank's outcome so far. If the rounds succeed,
 * `obstacle` is the same on all ranks, and the error text names a pair that could not meet. */
shc_status shc_greet_hosts(shc_opener *o, shc_status status, shc_status *obstacle);

#endif
