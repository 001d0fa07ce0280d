/* Finds the ELF file that a return address lies in, so that it means something outside the process.
 */
#include "diag/recorder/caller.h"

#include <link.h>
#include <unistd.h>

_Thread_local shc_caller shc_this_caller;
static _Thread_local shc_site own_frame;

void shc_note_caller(const void *address)
{
    shc_this_caller.address = address;
}

int32_t shc_caller_thread(void)
{
    shc_caller *caller = &shc_this_caller;
    if (caller->thread == 0) {
        caller->thread = gettid();
    }
    return caller->thread;
}

void shc_caller_set_frame(const shc_site *frame)
{
    shc_this_caller.frame_key = frame != NULL ? frame->key : 0;
    if (frame != NULL) {
        own_frame = *frame;
    }
}

static uint64_t find_build(const struct dl_phdr_info *file, const ElfW(Phdr) * notes)
{
    size_t alignment = notes->p_align == 8 ? 8 : 4;
    const char *start = (const char *)(file->dlpi_addr + notes->p_vaddr); // NOLINT(*-int-to-ptr)
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= notes->p_memsz;) {
        const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)(start + at);
        size_t data = shc_round_up(at + sizeof *note + note->n_namesz, alignment);
        if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof ELF_NOTE_GNU &&
            note->n_descsz >= sizeof(uint64_t)) {
            uint64_t build;
            memcpy(&build, start + data, sizeof build);
            return build;
        }
        at = shc_round_up(data + note->n_descsz, alignment);
    }
    return 0;
}

static void name_file(const struct dl_phdr_info *file, shc_site *site)
{
    if (file->dlpi_name[0] != '\0') {
        shc_copy_text(site->file, sizeof site->file, file->dlpi_name);
        shc_make_absolute(site->file, sizeof site->file);
    } else if (readlink("/proc/self/exe", site->file, sizeof site->file - 1) < 0) {
        site->file[0] = '\0';
    }
}

static int try_file(struct dl_phdr_info *file, size_t bytes, void *argument)
{
    (void)bytes;
    shc_site *site = argument;
    uint64_t offset = site->offset - file->dlpi_addr;
    const ElfW(Phdr) *end = file->dlpi_phdr + file->dlpi_phnum;
    bool is_inside = false;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < end; part++) {
        is_inside |= part->p_type == PT_LOAD && offset - part->p_vaddr < part->p_memsz;
    }
    if (!is_inside) {
        return 0;
    }
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < end && site->build == 0; part++) {
        site->build = part->p_type == PT_NOTE ? find_build(file, part) : 0;
    }
    site->offset = offset;
    name_file(file, site);
    return 1;
}

void shc_caller_describe(shc_site *site)
{
    if (shc_this_caller.frame_key != 0) {
        *site = own_frame;
        return;
    }
    /* A return address is past its call, and may belong to the next line. */
    *site = (shc_site){.key = shc_caller_key(), .offset = shc_caller_key() - 1};
    dl_iterate_phdr(try_file, site);
}
