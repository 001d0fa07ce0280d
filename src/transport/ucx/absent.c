/* The UCX transport of a build without UCX. */
#include "base/error.h"
#include "transport/ucx.h"

shc_status shc_ucx_open(const shc_ucx_config *config, shc_network **network)
{
    (void)config;
    (void)network;
    return shc_fail(SHC_ERR_UNSUPPORTED, "shardcoll was built without UCX");
}
