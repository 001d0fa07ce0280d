/* Machines and placements for tests. */
#include "topo/fixtures.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "support/unit.h"

enum {
    XML_BYTES = 32768
};

char *made_up_xml(void)
{
    static char xml[XML_BYTES];
    const char *top = getenv("top_srcdir");
    ck_assert_msg(top != NULL, "set top_srcdir, as make check does");
    char path[SHC_PATH_BYTES];
    snprintf(path, sizeof path, "%s/test/topo/made-up.xml", top);
    FILE *file = fopen(path, "r");
    ck_assert_msg(file != NULL, "cannot open %s", path);
    xml[fread(xml, 1, sizeof xml - 1, file)] = '\0';
    fclose(file);
    return xml;
}

static void splice_text(char *at, size_t removed, const char *inserted, size_t inserted_bytes)
{
    memmove(at + inserted_bytes, at + removed, strlen(at + removed) + 1);
    memcpy(at, inserted, inserted_bytes);
}

void xml_replace_all(char *xml, const char *old, const char *replacement)
{
    ck_assert_msg(strstr(xml, old) != NULL, "the XML has no %s", old);
    for (char *at = xml; (at = strstr(at, old)) != NULL; at += strlen(replacement)) {
        splice_text(at, strlen(old), replacement, strlen(replacement));
    }
}

static char *find_object(char *xml, const char *object)
{
    char *at = strstr(xml, object);
    ck_assert_msg(at != NULL, "the XML has no %s", object);
    return memrchr(xml, '<', (size_t)(at - xml));
}

static size_t object_bytes(const char *object)
{
    const char *at = object;
    int depth = 0;
    do {
        const char *tag = strchr(at, '<');
        at = strchr(tag, '>') + 1;
        depth += tag[1] == '/' ? -1 : at[-2] != '/';
    } while (depth > 0);
    return (size_t)(at - object);
}

void xml_remove(char *xml, const char *object)
{
    char *at = find_object(xml, object);
    splice_text(at, object_bytes(at), "", 0);
}

void xml_move_before(char *xml, const char *object, const char *sibling)
{
    static char moved[XML_BYTES];
    char *at = find_object(xml, object);
    size_t bytes = object_bytes(at);
    memcpy(moved, at, bytes);
    splice_text(at, bytes, "", 0);
    splice_text(find_object(xml, sibling), 0, moved, bytes);
}

shc_status try_machine(const char *xml, shc_machine **machine)
{
    int file = memfd_create("topology", 0);
    ck_assert_int_eq(write(file, xml, strlen(xml)), (ssize_t)strlen(xml));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    shc_status status = shc_machine_load(path, machine);
    close(file);
    return status;
}

shc_machine *load_machine(const char *xml)
{
    shc_machine *machine;
    assert_ok(try_machine(xml, &machine));
    return machine;
}

shc_placement *place_on(const char *xml, const char *hosts, shc_rank_mapping mapping)
{
    shc_machine *machine = load_machine(xml);
    shc_placement *placement;
    assert_ok(shc_layout_place(hosts, mapping, NULL, machine, &placement));
    shc_machine_free(machine);
    return placement;
}

int random_below(uint64_t *state, int bound)
{
    *state = shc_hash_word(*state, 1);
    return (int)(*state % (uint64_t)bound);
}

int random_cases(int usual)
{
    const char *full = getenv("CHECK_FULL");
    return full != NULL && strcmp(full, "1") == 0 ? 10 * usual : usual;
}

shc_placement *random_placement(uint64_t seed, int most_hosts, int most_local)
{
    shc_location *locations = calloc((size_t)most_hosts * (size_t)most_local, sizeof *locations);
    ck_assert_ptr_nonnull(locations);
    int ranks = 0;
    for (int host = random_below(&seed, most_hosts); host >= 0; host--) {
        int nics = random_below(&seed, 4);
        for (int left = random_below(&seed, most_local); left >= 0; left--) {
            int swapped = random_below(&seed, ranks + 1);
            locations[ranks++] = locations[swapped];
            shc_location *location = &locations[swapped];
            *location = (shc_location){.host_name = "same", .host = host};
            location->numa = random_below(&seed, 3);
            location->gpu = random_below(&seed, 5) - 1;
            location->nic = nics > 0 ? 2 * random_below(&seed, nics) : -1;
            location->nic_bytes_per_s = nics > 0 ? 1e9 * (1 + random_below(&seed, 25)) : 0;
        }
    }
    shc_placement *placement;
    assert_ok(shc_placement_create(locations, ranks, &placement));
    free(locations);
    return placement;
}
