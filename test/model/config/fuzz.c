/* Any text is either refused, by its name and with no other effect, or gives a config that
 * shc_model_create() would take. */
#include <stdlib.h>
#include <string.h>

#include "model/choices.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    shc_model_config config = SHC_MODEL_CONFIG_INIT;
    unsigned char before[sizeof config];
    memcpy(before, &config, sizeof config);
    bool is_right;
    if (shc_model_config_parse(&config, (const char *)data, bytes, "text", 768) == SHC_OK) {
        int ranks = config.shard_ranks > 0 ? config.shard_ranks : 1;
        is_right = shc_choices_read(&config, ranks, &config) == SHC_OK;
    } else {
        is_right = memcmp(before, (unsigned char *)&config, sizeof config) == 0 &&
                   strncmp(shc_last_error(), "text: ", strlen("text: ")) == 0;
    }
    if (!is_right) {
        abort();
    }
    return 0;
}
