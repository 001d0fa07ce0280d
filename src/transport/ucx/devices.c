/* Asks UCT for its devices, since UCP takes a list of them but does not give one. */
#include "transport/ucx/devices.h"

#include <stdlib.h>
#include <string.h>

/* UCX calls a port "mlx5_0:1" where hwloc calls its card "mlx5_0". */
static void consider(shc_ucx_devices *devices, const char *nic_name, const char *transport,
                     const char *device)
{
    size_t length = strlen(nic_name);
    devices->has_rdma |= strcmp(transport, "tcp") != 0;
    if (length > 0 && devices->nearest[0] == '\0' && strncmp(device, nic_name, length) == 0 &&
        (device[length] == '\0' || device[length] == ':')) {
        shc_copy_text(devices->nearest, sizeof devices->nearest, device);
    }
    devices->has_others |= strcmp(device, devices->nearest) != 0 && strcmp(device, "lo") != 0;
}

static void look_at_domain(shc_ucx_devices *devices, const char *nic_name, uct_md_h domain)
{
    uct_tl_resource_desc_t *resources;
    unsigned count;
    if (shc_ucx.uct_md_query_tl_resources(domain, &resources, &count) != UCS_OK) {
        return;
    }
    for (unsigned i = 0; i < count; i++) {
        if (resources[i].dev_type == UCT_DEVICE_TYPE_NET) {
            consider(devices, nic_name, resources[i].tl_name, resources[i].dev_name);
        }
    }
    shc_ucx.uct_release_tl_resource_list(resources);
}

static void look_at_component(shc_ucx_devices *devices, const char *nic_name,
                              uct_component_h component)
{
    uct_component_attr_t facts = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    uct_md_config_t *config;
    if (shc_ucx.uct_component_query(component, &facts) != UCS_OK || facts.md_resource_count == 0 ||
        shc_ucx.uct_md_config_read(component, NULL, NULL, &config) != UCS_OK) {
        return;
    }
    facts.field_mask |= UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    facts.md_resources = calloc(facts.md_resource_count, sizeof *facts.md_resources);
    if (facts.md_resources != NULL && shc_ucx.uct_component_query(component, &facts) == UCS_OK) {
        for (unsigned i = 0; i < facts.md_resource_count; i++) {
            uct_md_h domain;
            if (shc_ucx.uct_md_open(component, facts.md_resources[i].md_name, config, &domain) ==
                UCS_OK) {
                look_at_domain(devices, nic_name, domain);
                shc_ucx.uct_md_close(domain);
            }
        }
    }
    free(facts.md_resources);
    shc_ucx.uct_config_release(config);
}

shc_ucx_devices shc_ucx_find_devices(const char *nic_name)
{
    shc_ucx_devices devices = {0};
    uct_component_h *components;
    unsigned count;
    if (shc_ucx.uct_query_components(&components, &count) == UCS_OK) {
        for (unsigned i = 0; i < count; i++) {
            look_at_component(&devices, nic_name, components[i]);
        }
        shc_ucx.uct_release_component_list(components);
    }
    return devices;
}
