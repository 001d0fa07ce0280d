/* Which of UCX's network devices a rank uses. */
#ifndef SHC_TRANSPORT_UCX_DEVICES_H
#define SHC_TRANSPORT_UCX_DEVICES_H

#include "transport/ucx/library.h"

typedef struct shc_ucx_devices {
    bool has_rdma;                     /* any that is more than TCP */
    bool has_others;                   /* than the nearest, and the loopback */
    char nearest[UCT_DEVICE_NAME_MAX]; /* "" if UCX does not have that NIC */
} shc_ucx_devices;

/* Notes one device. UCX calls a port "mlx5_0:1" where hwloc calls its card "mlx5_0". */
void shc_ucx_consider_device(shc_ucx_devices *devices, const char *nic_name, const char *transport,
                             const char *device);

/* What cannot be opened is left out. */
shc_ucx_devices shc_ucx_find_devices(const char *nic_name);

#endif
