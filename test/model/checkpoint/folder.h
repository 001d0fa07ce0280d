/* A scratch folder, and the files in it. */
#ifndef SHC_TEST_FOLDER_H
#define SHC_TEST_FOLDER_H

#include "support/ranks.h"

typedef struct test_path {
    char text[256];
} test_path;

/* It lies in the working directory, since test hosts have a $TMPDIR each. */
test_path folder_create(void);
void folder_remove(test_path folder);

/* The same, collectively. */
test_path folder_share(const test_rank *self);
void folder_unshare(const test_rank *self, test_path folder);

test_path folder_path(test_path folder, const char *name);

/* Hidden ones too. */
int folder_count_files(test_path folder);

/* The caller frees it. A NUL follows its `bytes`. */
char *file_read(test_path path, size_t *bytes);
void file_write(test_path path, const void *data, size_t bytes);
bool files_are_equal(test_path one, test_path other);

#endif
