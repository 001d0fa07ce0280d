/* Finds the plugin, and has the command load it. */
#ifndef SHC_TOOLS_RUN_PLUGIN_H
#define SHC_TOOLS_RUN_PLUGIN_H

#include "base/util.h"

/* Puts it first in LD_PRELOAD, and in each `-x LD_PRELOAD=...` among the arguments. */
shc_status plugin_preload(char **command);

#endif
