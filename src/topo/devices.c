/* Tells GPUs and NICs by their PCI class and their OS devices, so that no vendor's library runs. */
#include "topo/devices.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

enum {
    BASE_CLASS_NETWORK = 0x02,
    BASE_CLASS_DISPLAY = 0x03,
    CLASS_VGA = 0x0300,
    CLASS_INFINIBAND = 0x0c06,
    CLASS_ACCELERATOR = 0x1200,
    VENDOR_AMD = 0x1002,
    VENDOR_NVIDIA = 0x10de,
    VENDOR_INTEL = 0x8086,
    MOST_PORTS = 4,
    PORT_ACTIVE = 4 /* InfiniBand's port state */
};

static hwloc_obj_t find_os_device(hwloc_obj_t pci, hwloc_obj_osdev_type_t type)
{
    for (hwloc_obj_t child = pci->io_first_child; child != NULL; child = child->next_sibling) {
        if (child->type == HWLOC_OBJ_OS_DEVICE && child->attr->osdev.type == type) {
            return child;
        }
    }
    return NULL;
}

/* A device takes the name of `os_device`, or else its PCI address. */
static shc_pci_device describe(hwloc_obj_t pci, hwloc_obj_t os_device)
{
    shc_pci_device device = {.pci = pci};
    if (os_device != NULL && os_device->name != NULL) {
        shc_copy_text(device.name, sizeof device.name, os_device->name);
        shc_make_printable(device.name);
    } else {
        const struct hwloc_pcidev_attr_s *at = &pci->attr->pcidev;
        snprintf(device.name, sizeof device.name, "%04x:%02x:%02x.%x", (unsigned)at->domain,
                 at->bus, at->dev, at->func);
    }
    return device;
}

/* The domain, bus and slot, which the functions of one card share. */
static uint64_t card_address(const shc_pci_device *device)
{
    const struct hwloc_pcidev_attr_s *at = &device->pci->attr->pcidev;
    return (uint64_t)at->domain << 16 | (uint64_t)at->bus << 8 | at->dev;
}

static bool is_better_nic(const shc_pci_device *a, const shc_pci_device *b)
{
    return a->rdma != b->rdma ? a->rdma : a->bytes_per_s > b->bytes_per_s;
}

/* Keeps the list in PCI order, with one entry for each card: its best function. */
static shc_status add_card(shc_pci_devices *list, const shc_pci_device *device)
{
    size_t at = 0;
    while (at < list->count && card_address(&list->items[at]) < card_address(device)) {
        at++;
    }
    if (at < list->count && card_address(&list->items[at]) == card_address(device)) {
        if (is_better_nic(device, &list->items[at])) {
            list->items[at] = *device;
        }
        return SHC_OK;
    }
    SHC_TRY(shc_reserve(&list->items, &list->capacity, list->count + 1, sizeof *device));
    for (size_t last = list->count++; last > at; last--) {
        list->items[last] = list->items[last - 1];
    }
    list->items[at] = *device;
    return SHC_OK;
}

/* AMD and Intel also make consoles for management controllers, and integrated graphics. Those have
 * one PCIe lane or none, which is below 2 GB/s. */
static bool is_gpu(hwloc_obj_t pci)
{
    const struct hwloc_pcidev_attr_s *at = &pci->attr->pcidev;
    if (at->class_id >> 8 != BASE_CLASS_DISPLAY) {
        return at->class_id == CLASS_ACCELERATOR && at->vendor_id == VENDOR_AMD;
    }
    switch (at->vendor_id) {
    case VENDOR_NVIDIA:
        return true;
    case VENDOR_AMD:
        return at->class_id != CLASS_VGA || at->linkspeed >= 2;
    case VENDOR_INTEL:
        return at->linkspeed >= 2;
    default:
        return find_os_device(pci, HWLOC_OBJ_OSDEV_COPROC) != NULL;
    }
}

shc_status shc_find_gpus(hwloc_topology_t topology, shc_pci_devices *gpus)
{
    for (hwloc_obj_t pci = NULL; (pci = hwloc_get_next_pcidev(topology, pci)) != NULL;) {
        if (is_gpu(pci)) {
            shc_pci_device gpu = describe(pci, find_os_device(pci, HWLOC_OBJ_OSDEV_COPROC));
            SHC_TRY(add_card(gpus, &gpu));
        }
    }
    return SHC_OK;
}

/* The number at the start of an attribute such as "Port1State", or 0. */
static long port_number(hwloc_obj_t os_device, int port, const char *attribute)
{
    char name[32];
    snprintf(name, sizeof name, "Port%d%s", port, attribute);
    const char *text = hwloc_obj_get_info_by_name(os_device, name);
    return text != NULL ? strtol(text, NULL, 10) : 0;
}

/* Returns false if the device has ports and all are down. hwloc records their states. A rate, such
 * as Port1Rate="200 Gb/sec", is there only if someone has annotated the XML with it. */
static bool read_ports(hwloc_obj_t os_device, double *bytes_per_s)
{
    bool any_down = false;
    bool any_up = false;
    *bytes_per_s = 0;
    for (int port = 1; port <= MOST_PORTS; port++) {
        long state = port_number(os_device, port, "State");
        if (state != 0 && state != PORT_ACTIVE) {
            any_down = true;
        } else {
            any_up = any_up || state == PORT_ACTIVE;
            *bytes_per_s = fmax(*bytes_per_s, (double)port_number(os_device, port, "Rate") * 125e6);
        }
    }
    return any_up || !any_down;
}

/* A card with no OS device has no driver, or belongs to another container. Virtual interfaces have
 * no card, and a management controller's USB link has one of another class. */
static bool read_nic(hwloc_obj_t pci, shc_pci_device *nic)
{
    const struct hwloc_pcidev_attr_s *at = &pci->attr->pcidev;
    hwloc_obj_t rdma = find_os_device(pci, HWLOC_OBJ_OSDEV_OPENFABRICS);
    hwloc_obj_t os_device = rdma != NULL ? rdma : find_os_device(pci, HWLOC_OBJ_OSDEV_NETWORK);
    bool is_card = at->class_id >> 8 == BASE_CLASS_NETWORK || at->class_id == CLASS_INFINIBAND;
    double port_rate;
    if (!is_card || os_device == NULL || !read_ports(os_device, &port_rate)) {
        return false;
    }
    double link_rate = isfinite(at->linkspeed) && at->linkspeed > 0 ? at->linkspeed * 1e9 : 0;
    *nic = describe(pci, os_device);
    nic->rdma = rdma != NULL;
    nic->bytes_per_s =
        port_rate > 0 && link_rate > 0 ? fmin(port_rate, link_rate) : fmax(port_rate, link_rate);
    return true;
}

shc_status shc_find_nics(hwloc_topology_t topology, shc_pci_devices *nics)
{
    shc_pci_device best = {0};
    for (hwloc_obj_t pci = NULL; (pci = hwloc_get_next_pcidev(topology, pci)) != NULL;) {
        shc_pci_device nic;
        if (read_nic(pci, &nic)) {
            SHC_TRY(add_card(nics, &nic));
            best = is_better_nic(&nic, &best) ? nic : best;
        }
    }
    size_t kept = 0;
    for (size_t at = 0; at < nics->count; at++) {
        const shc_pci_device *nic = &nics->items[at];
        if (nic->rdma == best.rdma && 2 * nic->bytes_per_s >= best.bytes_per_s) {
            nics->items[kept++] = *nic;
        }
    }
    nics->count = kept;
    return SHC_OK;
}
