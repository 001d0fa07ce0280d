/* Loads an hwloc topology with its PCI tree, quickly and without touching a GPU. */
#ifndef SHC_TOPO_LOAD_H
#define SHC_TOPO_LOAD_H

#include <hwloc.h>

#include "base/util.h"

#define SHC_XML_LIMIT_MIB 16

/* Reads an XML file or, for "", this machine. The topology includes CPUs that the job may not use,
 * so that ranks in different control groups number the NUMA nodes alike. */
shc_status shc_topology_load(const char *xml_path, bool asks_nvml, hwloc_topology_t *topology);

#endif
