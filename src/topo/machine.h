/* One host's hardware, from hwloc, and where on it a rank sits. */
#ifndef SHC_TOPO_MACHINE_H
#define SHC_TOPO_MACHINE_H

#include "base/settings.h"

#define SHC_DEVICE_NAME_BYTES 24

/* Plain data, which ranks exchange when a communicator is created. */
typedef struct shc_location {
    char host_name[SHC_HOST_BYTES];
    char gpu_name[SHC_DEVICE_NAME_BYTES]; /* "" if there is none */
    char nic_name[SHC_DEVICE_NAME_BYTES];
    /* Ranks share memory if and only if this is equal. A name does not prove that: containers may
     * have one name and no common memory. It is below the number of ranks. */
    int host;
    int numa;        /* hwloc's logical index */
    int memory_node; /* that node's number in the kernel; -1 unless the caller is bound to it */
    int gpu;         /* among the machine's GPUs, in PCI order; -1 if there is none */
    int nic; /* among the machine's fastest kind of NIC, in PCI order; -1 if there is none */
    double nic_bytes_per_s;    /* these three are 0 where they are not known */
    double memory_bytes_per_s; /* of its NUMA node, for all ranks there together */
    double numa_bytes_per_s;   /* from that node to the CPUs of the farthest other one */
} shc_location;

typedef struct shc_machine shc_machine;

/* Reads an hwloc XML file or, for "", this machine. */
SHC_PRIVATE shc_status shc_machine_load(const char *xml_path, shc_machine **machine);
SHC_PRIVATE void shc_machine_free(shc_machine *machine);

/* Fills in everything but `host` and `host_name`, for rank `local_rank` of the `local_ranks` on
 * this machine. With `use_binding`, the calling thread's CPU binding counts, if it has one and the
 * machine is the real one. Otherwise ranks are spread evenly over the GPUs, or else the cores. */
void shc_machine_locate(const shc_machine *machine, int local_rank, int local_ranks,
                        bool use_binding, shc_location *location);

#endif
