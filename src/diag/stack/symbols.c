/* Looks an address up in a file's debug information, or else in its symbol table. */
#include "diag/stack/symbols.h"

#include <dwarf.h>
#include <gelf.h>

#include "base/error.h"
#include "diag/stack/binary.h"
#include "diag/stack/space.h"

enum {
    MOST_NESTING = 128
};

/* The function around an address, and then those that are inlined in it there. */
typedef struct nest {
    Dwarf_Die functions[MOST_NESTING];
    size_t count;
} nest;

/* Of several names for one function, "read" says more than "__GI___libc_read". */
static bool is_plainer(const char *name, const char *other)
{
    return other == NULL || strspn(name, "_") < strspn(other, "_");
}

static const char *find_symbol(Elf *elf, uint64_t address)
{
    const char *best = NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) != NULL;) {
        GElf_Shdr header;
        if (gelf_getshdr(section, &header) == NULL ||
            (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM)) {
            continue;
        }
        Elf_Data *table = elf_getdata(section, NULL);
        GElf_Sym symbol;
        for (int i = 0; gelf_getsym(table, i, &symbol) != NULL; i++) {
            bool is_around = GELF_ST_TYPE(symbol.st_info) == STT_FUNC &&
                             symbol.st_shndx != SHN_UNDEF &&
                             address - symbol.st_value < symbol.st_size;
            const char *name = is_around ? elf_strptr(elf, header.sh_link, symbol.st_name) : NULL;
            if (name != NULL && is_plainer(name, best)) {
                best = name;
            }
        }
    }
    return best;
}

static bool find_unit(Dwarf *dwarf, uint64_t address, Dwarf_Die *unit)
{
    if (dwarf_addrdie(dwarf, address, unit) != NULL) {
        return true;
    }
    /* Clang writes no index of addresses. */
    for (Dwarf_CU *at = NULL; dwarf_get_units(dwarf, at, &at, NULL, NULL, unit, NULL) == 0;) {
        if (dwarf_haspc(unit, address) > 0) {
            return true;
        }
    }
    return false;
}

/* Returns whether a child of `parent` has the address. */
static bool find_functions(Dwarf_Die *parent, uint64_t address, int depth, nest *found)
{
    Dwarf_Die child;
    if (depth == MOST_NESTING || dwarf_child(parent, &child) != 0) {
        return false;
    }
    do {
        int tag = dwarf_tag(&child);
        if (dwarf_haspc(&child, address) > 0) {
            if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine) {
                found->functions[found->count++] = child;
            }
            find_functions(&child, address, depth + 1, found);
            return true;
        }
        if ((tag == DW_TAG_namespace || tag == DW_TAG_module) &&
            find_functions(&child, address, depth + 1, found)) {
            return true;
        }
    } while (dwarf_siblingof(&child, &child) == 0);
    return false;
}

static void set_function(shc_site *site, const char *name)
{
    if (name != NULL) {
        memset(site->function, 0, sizeof site->function);
        /* A symbol's version follows an @. */
        shc_copy_text(site->function, shc_min(sizeof site->function, strcspn(name, "@") + 1), name);
    }
}

static void set_source(shc_site *site, const char *path, int line)
{
    if (path != NULL && line > 0) {
        site->kind = SHC_SITE_SOURCE;
        site->line = line;
        shc_site_set_file(site, path);
    }
}

static void set_source_of_address(shc_site *site, Dwarf_Die *unit)
{
    Dwarf_Line *row = dwarf_getsrc_die(unit, site->offset);
    int line;
    if (row != NULL && dwarf_lineno(row, &line) == 0) {
        set_source(site, dwarf_linesrc(row, NULL, NULL), line);
    }
}

static void set_source_of_call(shc_site *site, Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Files *files;
    Dwarf_Word file;
    Dwarf_Word line;
    if (dwarf_getsrcfiles(unit, &files, NULL) == 0 &&
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) == 0 &&
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) == 0) {
        set_source(site, dwarf_filesrc(files, file, NULL, NULL), (int)line);
    }
}

/* frames[0] is the site. Returns how many frames there are then. */
static size_t expand_by_dwarf(Dwarf *dwarf, shc_site *frames, size_t capacity)
{
    const shc_site site = frames[0];
    Dwarf_Die unit;
    if (dwarf == NULL || !find_unit(dwarf, site.offset, &unit)) {
        return 1;
    }
    set_source_of_address(&frames[0], &unit);
    nest found = {.count = 0};
    find_functions(&unit, site.offset, 0, &found);
    size_t count = shc_min(found.count, capacity);
    for (size_t i = 0; i < count; i++) {
        Dwarf_Die *function = &found.functions[found.count - 1 - i];
        if (i > 0) {
            frames[i] = site;
            set_source_of_call(&frames[i], &unit, function + 1);
        }
        set_function(&frames[i], dwarf_diename(function));
    }
    return shc_max(count, 1);
}

static size_t expand(shc_symbols **symbols, const shc_site *site, bool is_hurried, shc_site *frames,
                     size_t capacity)
{
    frames[0] = *site;
    if (site->kind != SHC_SITE_ADDRESS) {
        return 1;
    }
    frames->file[sizeof frames->file - 1] = '\0';
    frames->function[sizeof frames->function - 1] = '\0';
    size_t count = 1;
    shc_binary *binary = shc_binary_open(symbols, frames->file, frames->build);
    if (binary != NULL) {
        count = expand_by_dwarf(shc_binary_dwarf(binary, is_hurried), frames, capacity);
    }
    if (binary != NULL && frames->function[0] == '\0') {
        set_function(frames, find_symbol(binary->debug_elf, frames->offset));
    }
    for (size_t i = 0; i < count; i++) {
        shc_make_printable(frames[i].function);
        shc_make_printable(frames[i].file);
    }
    return count;
}

size_t shc_symbols_expand(shc_symbols **symbols, const shc_site *site, shc_site *frames,
                          size_t capacity)
{
    return expand(symbols, site, true, frames, capacity);
}

void shc_symbols_resolve(shc_symbols **symbols, shc_site *site)
{
    expand(symbols, site, false, site, 1);
}
