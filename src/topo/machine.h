/* One host's hardware, from hwloc, and where on it a rank sits. */
#ifndef SHC_TOPO_MACHINE_H
#define SHC_TOPO_MACHINE_H

#include "base/settings.h"

#define SHC_DEVICE_NAME_BYTES 24

/* The most cache that is counted on. A core of a larger CPU reaches only its own part quickly, and
 * a virtual machine is shown the caches that it shares with others. */
#define SHC_MOST_CACHE_BYTES (32 << 20)

/* Ties are known among a machine's first GPUs. */
#define SHC_TIED_GPUS 16

/* A tie says how near two GPUs are. It is what they meet at in the PCI tree, plus from 0 to 63
 * times SHC_TIE_NVLINK, in proportion to their bandwidth over that. */
enum {
    SHC_TIE_CPU,
    SHC_TIE_HOST_BRIDGE,
    SHC_TIE_PCI_SWITCH,
    SHC_TIE_NVLINK = 4
};

/* Plain data, which ranks exchange when a communicator is created. */
typedef struct shc_location {
    char host_name[SHC_HOST_BYTES];
    char gpu_name[SHC_DEVICE_NAME_BYTES]; /* "" if there is none */
    char nic_name[SHC_DEVICE_NAME_BYTES];
    bool uses_gpu;               /* `gpu` is that of its CUDA context, and not a guess */
    uint8_t ties[SHC_TIED_GPUS]; /* only then: of that GPU to each other */
    /* Ranks share memory if and only if this is equal. A name does not prove that: containers may
     * have one name and no common memory. It is below the number of ranks. */
    int host;
    int numa;        /* hwloc's logical index */
    int memory_node; /* that node's number in the kernel; -1 unless the caller is bound to it */
    int gpu;         /* among the machine's GPUs, in PCI order; -1 if there is none */
    int nic; /* among the machine's fastest kind of NIC, in PCI order; -1 if there is none */
    int cache_bytes; /* of all its level-3 caches, or the most if that is more or not known */
    double nic_bytes_per_s;    /* these three are 0 where they are not known */
    double memory_bytes_per_s; /* of its NUMA node, for all ranks there together */
    double numa_bytes_per_s;   /* from that node to the CPUs of the farthest other one */
} shc_location;

/* Of host-mates. It is 0 unless both use GPUs whose ties are known. */
static inline uint8_t shc_tie_between(const shc_location *a, const shc_location *b)
{
    bool is_known = a->uses_gpu && b->uses_gpu && (unsigned)a->gpu < SHC_TIED_GPUS &&
                    (unsigned)b->gpu < SHC_TIED_GPUS;
    return is_known ? (uint8_t)shc_min(a->ties[b->gpu], b->ties[a->gpu]) : 0;
}

typedef struct shc_machine shc_machine;

/* Reads an hwloc XML file or, for "", this machine. */
SHC_PRIVATE shc_status shc_machine_load(const char *xml_path, shc_machine **machine);

/* The same, but on this machine hwloc may ask NVML for the NVLinks. That can take seconds where no
 * process has the GPUs open. */
SHC_PRIVATE shc_status shc_machine_load_for_gpus(const char *xml_path, shc_machine **machine);
SHC_PRIVATE void shc_machine_free(shc_machine *machine);

/* Fills in everything but `host` and `host_name`, for rank `local_rank` of the `local_ranks` on
 * this machine. With `use_binding`, the calling thread's CPU binding counts, if it has one and the
 * machine is the real one. Otherwise ranks are spread evenly over the GPUs, or else the cores. */
void shc_machine_locate(const shc_machine *machine, int local_rank, int local_ranks,
                        bool use_binding, shc_location *location);

int shc_machine_count_gpus(const shc_machine *machine);

/* The GPU at an address such as "0000:3B:00.0", or -1. */
int shc_machine_find_gpu(const shc_machine *machine, const char *pci_address);

/* As shc_machine_locate(), for the rank that is `user` of the `users` of that GPU. It gets the
 * GPU's NUMA node and one of its nearest NICs, wherever it is bound. */
void shc_machine_locate_at_gpu(const shc_machine *machine, int gpu, int user, int users,
                               bool use_binding, shc_location *location);

#endif
