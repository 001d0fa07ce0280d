/* The UCX transport. One serves many communicators, and its peers are ranks in the job.
 * libucp is loaded when the first is opened. */
#ifndef SHC_TRANSPORT_UCX_H
#define SHC_TRANSPORT_UCX_H

#include "transport/bell.h"
#include "transport/network.h"

typedef struct shc_ucx_config {
    const char *library;  /* SHC_UCX_LIBRARY */
    const char *nic_name; /* the nearest, as hwloc calls it, or "" for all */
    int job_rank;
    shc_bell *bell; /* it must outlast the network */
} shc_ucx_config;

/* SHC_ERR_UNSUPPORTED means that there is no UCX here. */
shc_status shc_ucx_open(const shc_ucx_config *config, shc_network **network);

#endif
