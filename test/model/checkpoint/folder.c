/* Files for the tests of checkpoints. */
#include "model/checkpoint/folder.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

test_path folder_create(void)
{
    test_path folder = {"checkpoints-XXXXXX"};
    expect(mkdtemp(folder.text) != NULL, "cannot make a folder here");
    return folder;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void folder_remove(test_path folder)
{
    expect_equal(nftw(folder.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

test_path folder_share(const test_rank *self)
{
    test_path own = self->rank == 0 ? folder_create() : (test_path){""};
    test_path all[MOST_RANKS];
    rank_exchange(self, &own, all, sizeof own);
    return all[0];
}

void folder_unshare(const test_rank *self, test_path folder)
{
    rank_meet(self);
    if (self->rank == 0) {
        folder_remove(folder);
    }
}

test_path folder_path(test_path folder, const char *name)
{
    test_path path;
    int bytes = snprintf(path.text, sizeof path.text, "%s/%s", folder.text, name);
    expect(bytes < (int)sizeof path.text, "the path of %s is too long", name);
    return path;
}

int folder_count_files(test_path folder)
{
    DIR *listing = opendir(folder.text);
    expect(listing != NULL, "cannot list %s", folder.text);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    }
    closedir(listing);
    return count;
}

char *file_read(test_path path, size_t *bytes)
{
    FILE *file = fopen(path.text, "r");
    expect(file != NULL && fseek(file, 0, SEEK_END) == 0, "cannot read %s", path.text);
    *bytes = (size_t)ftell(file);
    char *data = rank_allocate(*bytes + 1);
    rewind(file);
    expect_equal(fread(data, 1, *bytes, file), *bytes);
    fclose(file);
    return data;
}

void file_write(test_path path, const void *data, size_t bytes)
{
    FILE *file = fopen(path.text, "w");
    expect(file != NULL && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0,
           "cannot write %s", path.text);
}

bool files_are_equal(test_path one, test_path other)
{
    size_t bytes[2];
    char *data[] = {file_read(one, &bytes[0]), file_read(other, &bytes[1])};
    bool are_equal = bytes[0] == bytes[1] && memcmp(data[0], data[1], bytes[0]) == 0;
    free(data[0]);
    free(data[1]);
    return are_equal;
}
