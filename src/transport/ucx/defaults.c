/* The settings with which a context of UCX starts. shardcoll-network(7) lists them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/ucx/devices.h"
#include "transport/ucx/environment.h"
#include "transport/ucx/parts.h"

/* What the user has set, in the environment or in ucx.conf. Each is "" if it is UCX's default. */
typedef struct choices {
    char devices[SHC_DEVICES_BYTES];
    char transports[SHC_DEVICES_BYTES];
} choices;

static void find_choice(const char *listing, const char *name, char value[SHC_DEVICES_BYTES])
{
    char start[32];
    int start_length = snprintf(start, sizeof start, "\n%s=", name);
    const char *line = strstr(listing, start);
    const char *text = line != NULL ? line + start_length : "";
    snprintf(value, SHC_DEVICES_BYTES, "%.*s", (int)strcspn(text, "\n"), text);
    if (strcmp(value, "all") == 0 && getenv(name) == NULL) {
        value[0] = '\0';
    }
}

/* UCP tells a setting only by printing them all. */
static shc_status read_choices(choices *user)
{
    ucp_config_t *config;
    SHC_TRY(shc_ucx_check(shc_ucx.ucp_config_read(NULL, NULL, &config), "read its settings"));
    char *listing = NULL;
    size_t bytes;
    FILE *stream = open_memstream(&listing, &bytes);
    if (stream != NULL) {
        fputc('\n', stream);
        shc_ucx.ucp_config_print(config, stream, "", UCS_CONFIG_PRINT_CONFIG);
        fclose(stream);
    }
    shc_ucx.ucp_config_release(config);
    if (listing == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for UCX's settings");
    }
    find_choice(listing, "UCX_NET_DEVICES", user->devices);
    find_choice(listing, "UCX_TLS", user->transports);
    free(listing);
    return SHC_OK;
}

shc_status shc_ucx_overlay_defaults(shc_ucx_network *ucx, const char *nic_name)
{
    choices user;
    SHC_TRY(read_choices(&user));
    shc_ucx_devices devices = shc_ucx_find_devices(nic_name);
    bool prefers = user.devices[0] == '\0' && devices.nearest[0] != '\0';
    char nearest[sizeof devices.nearest + 32];
    snprintf(nearest, sizeof nearest, "UCX_NET_DEVICES=%s", devices.nearest);
    shc_copy_text(ucx->base.devices, sizeof ucx->base.devices,
                  prefers ? devices.nearest : user.devices);
    ucx->base.has_spare_devices = prefers && devices.has_others;
    const char *const defaults[] = {
        prefers ? nearest : "",
        user.transports[0] == '\0' ? "UCX_TLS=^sm,self" : "", /* host-mates have a better way */
        /* By default connect() blocks, for minutes if packets are dropped. */
        "UCX_TCP_CONN_NB=yes",
        /* A link that is down may come back, and the watchdog says meanwhile which it is. */
        "UCX_KEEPALIVE_INTERVAL=inf",
        "UCX_TCP_KEEPIDLE=inf",
        /* A slice takes one system call. */
        "UCX_TCP_TX_SEG_SIZE=64K",
        /* TCP copies anyway, and a handshake would wait behind the data of earlier messages. */
        devices.has_rdma ? "" : "UCX_RNDV_THRESH=inf",
        NULL,
    };
    return shc_environment_overlay(defaults);
}
