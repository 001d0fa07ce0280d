/* What is left of symbols and unwinding in a build without libdw. */
#include "base/error.h"
#include "diag/stack/unwind.h"

void shc_symbols_resolve(shc_symbols **symbols, shc_site *site)
{
    (void)symbols;
    if (site->kind == SHC_SITE_ADDRESS) {
        site->file[sizeof site->file - 1] = '\0';
        site->function[sizeof site->function - 1] = '\0';
        shc_make_printable(site->file);
        shc_make_printable(site->function);
    }
}

size_t shc_symbols_expand(shc_symbols **symbols, const shc_site *site, shc_site *frames,
                          size_t capacity)
{
    (void)capacity;
    frames[0] = *site;
    shc_symbols_resolve(symbols, frames);
    return 1;
}

void shc_symbols_free(shc_symbols *symbols)
{
    (void)symbols;
}

shc_backtrace shc_unwind(shc_symbols **symbols, shc_space *space, const shc_snapshot *snapshot)
{
    (void)symbols;
    (void)space;
    return (shc_backtrace){.addresses = {snapshot->registers.pc},
                           .count = 1,
                           .problem = "callers are not shown: shardcoll was built without libdw"};
}
