/* The stand-ins pass each call on to glibc, whose free() therefore still fits. */
#include "support/allocations.h"

#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Relaxed: rank_meet() orders the readers. */
static _Atomic uint64_t calls;
static _Atomic uint64_t bytes;

#if SANITIZED || !defined(__GLIBC__)

const char *allocations_obstacle(void)
{
    return "malloc() can be counted only with glibc, and without a sanitizer";
}

#else

typedef struct code_range {
    uintptr_t start;
    uintptr_t end;
} code_range;

/* Set before main(). If it stays empty, every caller counts. */
static code_range library_code[4];
static size_t library_ranges;

const char *allocations_obstacle(void)
{
    return NULL;
}

static int note_library(struct dl_phdr_info *object, size_t object_bytes, void *unused)
{
    (void)object_bytes, (void)unused;
    for (int i = 0; strstr(object->dlpi_name, "libshardcoll") && i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) != 0 &&
            library_ranges < SHC_COUNT_OF(library_code)) {
            uintptr_t start = object->dlpi_addr + segment->p_vaddr;
            library_code[library_ranges++] = (code_range){start, start + segment->p_memsz};
        }
    }
    return 0;
}

__attribute__((constructor)) static void find_library(void)
{
    dl_iterate_phdr(note_library, NULL);
}

static void count(const void *caller, size_t size)
{
    bool counts = library_ranges == 0;
    for (size_t i = 0; i < library_ranges; i++) {
        counts |=
            (uintptr_t)caller >= library_code[i].start && (uintptr_t)caller < library_code[i].end;
    }
    if (counts) {
        atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&bytes, size, memory_order_relaxed);
    }
}

void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t nmemb, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *ptr, size_t size) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

SHC_API void *malloc(size_t size)
{
    count(__builtin_return_address(0), size);
    return glibc_malloc(size);
}

SHC_API void *calloc(size_t nmemb, size_t size)
{
    count(__builtin_return_address(0), nmemb * size);
    return glibc_calloc(nmemb, size);
}

SHC_API void *realloc(void *ptr, size_t size)
{
    count(__builtin_return_address(0), size);
    return glibc_realloc(ptr, size);
}

SHC_API void *aligned_alloc(size_t alignment, size_t size)
{
    count(__builtin_return_address(0), size);
    return glibc_memalign(alignment, size);
}

SHC_API int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    count(__builtin_return_address(0), size);
    *memptr = glibc_memalign(alignment, size);
    return *memptr != NULL ? 0 : ENOMEM;
}

SHC_API void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    count(__builtin_return_address(0), len);
    return (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);
}

#endif

allocations allocations_so_far(const test_rank *self)
{
    rank_meet(self);
    allocations now = {atomic_load_explicit(&calls, memory_order_relaxed),
                       atomic_load_explicit(&bytes, memory_order_relaxed)};
    rank_meet(self);
    return now;
}
