/* The library's version. */
#include "config.h"

#include "shardcoll.h"

const char *shc_version(void)
{
    return PACKAGE_VERSION;
}
