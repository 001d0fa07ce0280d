/* What a process and its host hold, according to /proc and malloc. */
#ifndef SHC_TEST_HOLDINGS_H
#define SHC_TEST_HOLDINGS_H

#include <stddef.h>

typedef struct holdings {
    long heap_kib; /* in use */
    long resident_kib;
    long mappings;
    long descriptors;
    long threads;
    long shared_mappings; /* of the library's own shared memory */
    long shared_descriptors;
} holdings;

holdings holdings_take(void);

/* Names some shared memory of this host that would outlast all processes, or gives "". */
void holdings_find_remains(char *text, size_t capacity);

#endif
