/* Fuzzes the parsers of messages. An input is one payload. */
#include "diag/fuzz/feed.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    feed_message(&(shc_bytes){.data = (char *)data, .size = size});
    return 0;
}
