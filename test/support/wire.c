/* Reads the kernel's counters. */
#include "support/wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/ranks.h"

uint64_t wire_sent_bytes(const char *interface)
{
    FILE *devices = fopen("/proc/net/dev", "r");
    expect(devices != NULL, "cannot read /proc/net/dev");
    char line[512];
    char *field = NULL;
    while (field == NULL && fgets(line, sizeof line, devices) != NULL) {
        field = strstr(line, interface);
    }
    fclose(devices);
    expect(field != NULL, "this host has no %s", interface);

    uint64_t bytes = 0;
    field += strlen(interface) + strlen(":");
    for (int column = 0; column < 9; column++) { /* eight about receiving come first */
        bytes = strtoull(field, &field, 10);
    }
    return bytes;
}
