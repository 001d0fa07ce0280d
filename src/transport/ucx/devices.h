/* Which of UCX's network devices a rank uses. */
#ifndef SHC_TRANSPORT_UCX_DEVICES_H
#define SHC_TRANSPORT_UCX_DEVICES_H

#include "transport/ucx/library.h"

typedef struct shc_ucx_devices {
    bool has_rdma;                     /* any that is more than TCP */
    bool has_others;                   /* than the nearest, and the loopback */
    char nearest[UCT_DEVICE_NAME_MAX]; /* "" if UCX does not have that NIC */
} shc_ucx_devices;

/* What cannot be opened is left out. */
shc_ucx_devices shc_ucx_find_devices(const char *nic_name);

#endif
