/* Finds the files that a process has loaded, from its maps and the ELF headers in its memory. */
#include "diag/stack/space.h"

#include <link.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_SEGMENTS = 64,
    MOST_NOTE_BYTES = 1024
};

struct shc_mapping {
    uint64_t start;
    uint64_t end;
    uint64_t file_offset;
    const char *path;
    bool is_code;
    shc_module module; /* filled in when it is first needed */
};

static char *after_word(char *text)
{
    text += strcspn(text, " ");
    return text + strspn(text, " ");
}

/* A line is: start-end permissions offset device inode path */
static shc_mapping parse_mapping(char *line)
{
    char *permissions = after_word(line);
    char *offset = after_word(permissions);
    return (shc_mapping){.start = strtoull(line, NULL, 16),
                         .end = strtoull(line + strcspn(line, "-") + 1, NULL, 16),
                         .file_offset = strtoull(offset, NULL, 16),
                         .path = after_word(after_word(after_word(offset))),
                         .is_code = strcspn(permissions, "x") == 2};
}

void shc_space_open(shc_space *space, shc_task task)
{
    *space =
        (shc_space){.memory_fd = shc_task_open(task, "mem"), .maps = shc_task_read(task, "maps")};
    size_t capacity = 0;
    for (char *rest = space->maps, *line; (line = strsep(&rest, "\n")) != NULL && *line != '\0';) {
        if (shc_reserve(&space->mappings, &capacity, space->count + 1, sizeof(shc_mapping)) !=
            SHC_OK) {
            return;
        }
        space->mappings[space->count++] = parse_mapping(line);
    }
}

void shc_space_close(shc_space *space)
{
    if (space->memory_fd >= 0) {
        close(space->memory_fd);
    }
    free(space->mappings);
    free(space->maps);
}

bool shc_space_read(const shc_space *space, uint64_t address, void *to, size_t bytes)
{
    return pread(space->memory_fd, to, bytes, (off_t)address) == (ssize_t)bytes;
}

/* The first mapping that ends after `address`, or NULL. */
static shc_mapping *mapping_from(const shc_space *space, uint64_t address)
{
    size_t low = 0;
    for (size_t high = space->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (space->mappings[middle].end <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < space->count ? &space->mappings[low] : NULL;
}

void shc_space_copy_stack(const shc_space *space, shc_snapshot *snapshot)
{
    uint64_t top = snapshot->registers.values[SHC_STACK_POINTER];
    /* The copy stops where the mapping does: the next may be a device's. */
    const shc_mapping *mapping = mapping_from(space, top);
    snapshot->stack_address = top - SHC_RED_ZONE_BYTES;
    size_t bytes = mapping != NULL ? mapping->end - snapshot->stack_address : 0;
    ssize_t got = pread(space->memory_fd, snapshot->stack, shc_min(bytes, sizeof snapshot->stack),
                        (off_t)snapshot->stack_address);
    snapshot->stack_bytes = got > 0 ? (size_t)got : 0;
}

/* The build id in a segment of notes, or 0. */
static uint64_t read_build(const shc_space *space, const ElfW(Phdr) * segment, uint64_t bias)
{
    unsigned char notes[MOST_NOTE_BYTES];
    size_t bytes = shc_min(segment->p_filesz, sizeof notes);
    size_t alignment = segment->p_align == 8 ? 8 : 4;
    if (!shc_space_read(space, bias + segment->p_vaddr, notes, bytes)) {
        return 0;
    }
    ElfW(Nhdr) note;
    for (size_t at = 0; at + sizeof note <= bytes;) {
        memcpy(&note, notes + at, sizeof note);
        size_t content = shc_round_up(at + sizeof note + note.n_namesz, alignment);
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU" &&
            content + note.n_descsz <= bytes &&
            memcmp(notes + at + sizeof note, "GNU", sizeof "GNU") == 0) {
            uint64_t build = 0;
            memcpy(&build, notes + content, shc_min(note.n_descsz, sizeof build));
            return build;
        }
        at = shc_round_up(content + note.n_descsz, alignment);
    }
    return 0;
}

/* The module that begins at `first`. It has no path unless it has code at `address`. */
static shc_module read_module(const shc_space *space, const shc_mapping *first, uint64_t address)
{
    ElfW(Ehdr) header;
    ElfW(Phdr) segments[MOST_SEGMENTS];
    shc_module module = {0};
    if (!shc_space_read(space, first->start, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > MOST_SEGMENTS ||
        !shc_space_read(space, first->start + header.e_phoff, segments,
                        header.e_phnum * sizeof *segments)) {
        return module;
    }
    for (size_t i = header.e_phnum; i-- > 0;) {
        if (segments[i].p_type == PT_LOAD) { /* the first one counts */
            module.bias = first->start - (segments[i].p_vaddr - segments[i].p_offset);
        }
    }
    for (size_t i = 0; i < header.e_phnum; i++) {
        bool is_code = segments[i].p_type == PT_LOAD && (segments[i].p_flags & PF_X) != 0;
        if (is_code && address - module.bias - segments[i].p_vaddr < segments[i].p_memsz) {
            module.path = first->path;
        } else if (segments[i].p_type == PT_GNU_EH_FRAME) {
            module.frame_index = module.bias + segments[i].p_vaddr;
        } else if (segments[i].p_type == PT_NOTE && module.build == 0) {
            module.build = read_build(space, &segments[i], module.bias);
        }
    }
    return module;
}

const shc_module *shc_space_module(shc_space *space, uint64_t address)
{
    shc_mapping *code = mapping_from(space, address);
    if (code == NULL || address < code->start || !code->is_code || code->path[0] == '\0') {
        return NULL;
    }
    /* Segments may share the file's first page, so several mappings can have offset 0. */
    for (size_t i = (size_t)(code - space->mappings) + 1; code->module.path == NULL && i-- > 0;) {
        const shc_mapping *first = &space->mappings[i];
        if (first->file_offset == 0 && strcmp(first->path, code->path) == 0) {
            code->module = read_module(space, first, address);
        }
    }
    return code->module.path != NULL ? &code->module : NULL;
}

/* .eh_frame_hdr has a sorted table of functions, in the one encoding that linkers write. */
uint64_t shc_space_function_start(shc_space *space, uint64_t address)
{
    const shc_module *module = shc_space_module(space, address);
    struct {
        unsigned char encoding[4];
        int32_t frames;
        uint32_t count;
    } index;
    if (module == NULL || !shc_space_read(space, module->frame_index, &index, sizeof index) ||
        memcmp(index.encoding, "\x01\x1b\x03\x3b", sizeof index.encoding) != 0) {
        return 0;
    }
    uint64_t start = 0;
    for (size_t low = 0, high = index.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int32_t row[2];
        if (!shc_space_read(space, module->frame_index + sizeof index + middle * sizeof row, row,
                            sizeof row)) {
            return 0;
        }
        uint64_t function = module->frame_index + (uint64_t)(int64_t)row[0];
        if (function <= address) {
            start = function;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return start;
}

shc_site shc_space_site(shc_space *space, uint64_t address)
{
    static const shc_module nowhere = {.path = "[no file]"};
    const shc_module *module = shc_space_module(space, address);
    module = module != NULL ? module : &nowhere;
    shc_site site = {
        .kind = SHC_SITE_ADDRESS, .offset = address - module->bias, .build = module->build};
    shc_site_set_file(&site, module->path);
    return site;
}

void shc_site_set_file(shc_site *site, const char *path)
{
    size_t length = strlen(path);
    const char *mark = "";
    if (length >= sizeof site->file) {
        mark = "...";
        path += length - (sizeof site->file - sizeof "...");
        while (((unsigned char)*path & 0xc0) == 0x80) {
            path++;
        }
    }
    memset(site->file, 0, sizeof site->file);
    stpcpy(stpcpy(site->file, mark), path);
}
