/* Opens ELF files and their debug files, and keeps them. */
#include "diag/stack/binary.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEBUG_FOLDER "/usr/lib/debug/.build-id/"

enum {
    MOST_BUILD_ID_BYTES = 64,
    QUICKLY_UNPACKED_BYTES = 256 * 1024
};

/* A list. */
struct shc_symbols {
    shc_symbols *next;
    shc_binary binary;
    uint64_t build;
    char path[];
};

/* Opening a FIFO blocks, and opening a device can act on it. The file may change in between. */
static int open_regular(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) {
        return -1;
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd >= 0 && (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))) {
        close(fd);
        return -1;
    }
    return fd;
}

/* It is mapped, and holds no descriptor. */
static Elf *open_elf(const char *path)
{
    int fd = open_regular(path);
    if (fd < 0) {
        return NULL;
    }
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    if (elf_kind(elf) != ELF_K_ELF || elf_cntl(elf, ELF_C_FDREAD) != 0) {
        elf_end(elf);
        elf = NULL;
    }
    close(fd);
    return elf;
}

/* The kernel gives every process the same one. A thread that reads the clock is often in it. */
static Elf *open_vdso(void)
{
    ElfW(Ehdr) *header = (ElfW(Ehdr) *)getauxval(AT_SYSINFO_EHDR);
    if (header == NULL) {
        return NULL;
    }
    return elf_memory((char *)header, header->e_shoff + header->e_shnum * sizeof(ElfW(Shdr)));
}

static uint64_t build_of(Elf *elf)
{
    const void *id;
    ssize_t bytes = dwelf_elf_gnu_build_id(elf, &id);
    uint64_t build = 0;
    if (bytes > 0) {
        memcpy(&build, id, shc_min((size_t)bytes, sizeof build));
    }
    return build;
}

static Elf *open_debug_file(Elf *elf)
{
    const void *id;
    ssize_t bytes = dwelf_elf_gnu_build_id(elf, &id);
    if (bytes < 2 || bytes > MOST_BUILD_ID_BYTES) {
        return NULL;
    }
    char path[sizeof DEBUG_FOLDER "/.debug" + 2 * (size_t)MOST_BUILD_ID_BYTES];
    char *end = stpcpy(path, DEBUG_FOLDER);
    for (ssize_t i = 0; i < bytes; i++) {
        end += sprintf(end, "%02x%s", ((const unsigned char *)id)[i], i == 0 ? "/" : "");
    }
    stpcpy(end, ".debug");
    return open_elf(path);
}

shc_binary *shc_binary_open(shc_symbols **symbols, const char *path, uint64_t build)
{
    for (shc_symbols *known = *symbols; known != NULL; known = known->next) {
        if (known->build == build && strcmp(known->path, path) == 0) {
            return &known->binary;
        }
    }
    elf_version(EV_CURRENT);
    Elf *elf = strcmp(path, "[vdso]") == 0 ? open_vdso() : open_elf(path);
    bool fits = elf != NULL && (build == 0 || build == build_of(elf));
    shc_symbols *added = fits ? malloc(sizeof *added + strlen(path) + 1) : NULL;
    if (added == NULL) {
        elf_end(elf);
        return NULL;
    }
    added->next = *symbols;
    Elf *separate = open_debug_file(elf);
    added->binary = (shc_binary){
        .elf = elf, .debug_elf = separate != NULL ? separate : elf, .cfi = dwarf_getcfi_elf(elf)};
    added->build = build;
    stpcpy(added->path, path);
    *symbols = added;
    return &added->binary;
}

static uint64_t packed_bytes(Elf *elf)
{
    uint64_t bytes = 0;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) != NULL;) {
        GElf_Shdr header;
        if (gelf_getshdr(section, &header) != NULL && (header.sh_flags & SHF_COMPRESSED) != 0) {
            bytes += header.sh_size;
        }
    }
    return bytes;
}

Dwarf *shc_binary_dwarf(shc_binary *binary, bool is_hurried)
{
    if (!binary->has_sought_dwarf &&
        (!is_hurried || packed_bytes(binary->debug_elf) <= QUICKLY_UNPACKED_BYTES)) {
        binary->has_sought_dwarf = true;
        binary->dwarf = dwarf_begin_elf(binary->debug_elf, DWARF_C_READ, NULL);
    }
    return binary->dwarf;
}

void shc_symbols_free(shc_symbols *symbols)
{
    while (symbols != NULL) {
        shc_symbols *next = symbols->next;
        dwarf_end(symbols->binary.dwarf);
        dwarf_cfi_end(symbols->binary.cfi);
        if (symbols->binary.debug_elf != symbols->binary.elf) {
            elf_end(symbols->binary.debug_elf);
        }
        elf_end(symbols->binary.elf);
        free(symbols);
        symbols = next;
    }
}
