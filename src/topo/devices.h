/* Which PCI devices of an hwloc topology are GPUs and NICs. */
#ifndef SHC_TOPO_DEVICES_H
#define SHC_TOPO_DEVICES_H

#include <hwloc.h>

#include "topo/machine.h"

typedef struct shc_pci_device {
    hwloc_obj_t pci;
    char name[SHC_DEVICE_NAME_BYTES];
    bool rdma;
    double bytes_per_s; /* of a NIC; 0 if it is not known */
} shc_pci_device;

/* In PCI order. The caller frees `items`, also after a failure. */
typedef struct shc_pci_devices {
    shc_pci_device *items;
    size_t count;
    size_t capacity;
} shc_pci_devices;

/* hwloc's own test goes by CPUs, of which a device has none. */
static inline bool shc_is_below(hwloc_obj_t object, hwloc_obj_t ancestor)
{
    while (object != NULL && object != ancestor) {
        object = object->parent;
    }
    return object != NULL;
}

shc_status shc_find_gpus(hwloc_topology_t topology, shc_pci_devices *gpus);

/* Finds the cards of the fastest kind, which leaves out management ports. */
shc_status shc_find_nics(hwloc_topology_t topology, shc_pci_devices *nics);

#endif
