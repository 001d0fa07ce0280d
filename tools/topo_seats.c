/* shardcoll topo: where ranks sit. The text shows each kind of host once. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "topo.h"

enum {
    MOST_HOSTS_LISTED = 4,
    LIST_COLUMNS = 48 /* leaves a short_text room for one more run of any ints */
};

/* How many ranks at the start of the list rise in even steps. Two make a run only in steps of 1. */
static int run_length(const int *ranks, int count)
{
    int step = count > 1 ? ranks[1] - ranks[0] : 0;
    int length = 1;
    while (step > 0 && length < count && ranks[length] - ranks[length - 1] == step) {
        length++;
    }
    return length == 2 && step > 1 ? 1 : length;
}

/* Ranks in their order, as far as they fit on a line: "0-7, 9, 12-28 by 4, ...". */
static short_text format_ranks(const int *ranks, int count)
{
    short_text list = {""};
    char *end = list.text;
    int at = 0;
    while (at < count && end < list.text + LIST_COLUMNS) {
        int length = run_length(&ranks[at], count - at);
        end += sprintf(end, "%s%d", at > 0 ? ", " : "", ranks[at]);
        if (length > 1) {
            end += sprintf(end, "-%d", ranks[at + length - 1]);
        }
        if (length > 1 && ranks[at + 1] > ranks[at] + 1) {
            end += sprintf(end, " by %d", ranks[at + 1] - ranks[at]);
        }
        at += length;
    }
    if (at < count) {
        sprintf(end, ", ...");
    }
    return list;
}

static bool sit_alike(const shc_location *a, const shc_location *b)
{
    return a->numa == b->numa && a->gpu == b->gpu && a->uses_gpu == b->uses_gpu &&
           a->nic == b->nic && a->nic_bytes_per_s == b->nic_bytes_per_s &&
           strcmp(a->gpu_name, b->gpu_name) == 0 && strcmp(a->nic_name, b->nic_name) == 0;
}

static bool are_alike(const shc_placement *placement, const shc_host *a, const shc_host *b)
{
    bool alike = a->size == b->size;
    for (int local = 0; alike && local < a->size; local++) {
        alike = sit_alike(&placement->locations[a->ranks[local]],
                          &placement->locations[b->ranks[local]]);
    }
    return alike;
}

static const char *name_of(const shc_placement *placement, const shc_host *host)
{
    return placement->locations[host->ranks[0]].host_name;
}

static short_text format_device(int index, const char *name)
{
    char text[64] = "-";
    if (index >= 0) {
        snprintf(text, sizeof text, "%d (%s)", index, name);
    }
    return format_name(text);
}

/* Consecutive ranks that sit alike share a row. */
static void print_seats(const shc_placement *placement, const shc_host *host)
{
    printf("  %-16s %4s  %-18s %-18s %4s  %s\n", "rank", "NUMA", "GPU", "NIC", "rail", "Gbit/s");
    for (int first = 0, end = 1; end <= host->size; end++) {
        const shc_location *at = &placement->locations[host->ranks[first]];
        if (end < host->size && sit_alike(at, &placement->locations[host->ranks[end]])) {
            continue;
        }
        printf("  %-16s %4d  %-18s %-18s %4d", format_ranks(&host->ranks[first], end - first).text,
               at->numa, format_device(at->gpu, at->gpu_name).text,
               format_device(at->nic, at->nic_name).text,
               placement->seats[host->ranks[first]].rail);
        if (at->nic_bytes_per_s > 0) {
            printf("  %6.4g\n", at->nic_bytes_per_s * 8 / 1e9);
        } else {
            printf("  %6s\n", at->nic >= 0 ? "?" : "-");
        }
        first = end;
    }
}

/* What joins a rank to the next in the ring, if that is a host-mate and the GPUs of both are known.
 */
static const char *link_to_next(const shc_placement *placement, int rank)
{
    static const char *const names[] = {
        [SHC_TIE_CPU] = "cpu", [SHC_TIE_HOST_BRIDGE] = "bridge", [SHC_TIE_PCI_SWITCH] = "switch"};
    int next = placement->ring[(placement->seats[rank].position + 1) % placement->ranks];
    const shc_location *a = &placement->locations[rank];
    const shc_location *b = &placement->locations[next];
    if (!shc_placement_are_mates(placement, rank, next) || !a->uses_gpu || !b->uses_gpu ||
        a->gpu == b->gpu || a->gpu >= SHC_TIED_GPUS || b->gpu >= SHC_TIED_GPUS) {
        return NULL;
    }
    uint8_t tie = shc_tie_between(a, b);
    return tie < SHC_COUNT_OF(names) ? names[tie] : "nvlink";
}

static void print_tour(const shc_placement *placement, const shc_host *host)
{
    enum {
        HOPS_A_LINE = 4
    };
    int hops = 0;
    for (int position = 0; position < placement->ranks; position++) {
        int rank = placement->ring[position];
        const char *link = shc_placement_are_mates(placement, rank, host->ranks[0])
                               ? link_to_next(placement, rank)
                               : NULL;
        if (link != NULL) {
            int next = placement->ring[(position + 1) % placement->ranks];
            printf("%s%d>%d %s",
                   hops == 0                 ? "  GPU hops: "
                   : hops % HOPS_A_LINE == 0 ? ",\n            "
                                             : ", ",
                   placement->locations[rank].gpu, placement->locations[next].gpu, link);
            hops++;
        }
    }
    printf("%s", hops > 0 ? "\n" : "");
}

static void print_kind(const shc_placement *placement, const shc_host *first)
{
    printf("\n%s: %d rank%s, %d rail%s\n", format_name(name_of(placement, first)).text, first->size,
           first->size == 1 ? "" : "s", first->rails, first->rails == 1 ? "" : "s");
    print_seats(placement, first);
    print_tour(placement, first);
    int alike = 0;
    for (const shc_host *host = first + 1; host < placement->hosts + placement->host_count;
         host++) {
        if (are_alike(placement, first, host) && ++alike < MOST_HOSTS_LISTED) {
            printf("%s: the same, with rank%s %s\n", format_name(name_of(placement, host)).text,
                   host->size == 1 ? "" : "s", format_ranks(host->ranks, host->size).text);
        }
    }
    if (alike >= MOST_HOSTS_LISTED) {
        printf("and %d more like it\n", alike - MOST_HOSTS_LISTED + 1);
    }
}

static void put_device(json_object *row, const char *key, int index, const char *name)
{
    if (index < 0) {
        put_text(row, key, NULL);
        return;
    }
    json_object *device = put_object(row, key);
    put_integer(device, "index", index);
    put_text(device, "name", name);
}

static void put_host(json_object *entry, const shc_placement *placement, const shc_host *host)
{
    put_text(entry, "name", name_of(placement, host));
    put_integer(entry, "rails", host->rails);
    json_object *rows = put_array(entry, "ranks");
    for (int local = 0; local < host->size; local++) {
        int rank = host->ranks[local];
        const shc_location *at = &placement->locations[rank];
        json_object *row = put_object(rows, NULL);
        put_integer(row, "rank", rank);
        put_integer(row, "numa", at->numa);
        put_device(row, "gpu", at->gpu, at->gpu_name);
        put_flag(row, "uses_gpu", at->uses_gpu);
        put_text(row, "link_to_next", link_to_next(placement, rank));
        put_device(row, "nic", at->nic, at->nic_name);
        put_real(row, "nic_bytes_per_s", at->nic_bytes_per_s > 0 ? at->nic_bytes_per_s : NAN);
        put_integer(row, "rail", placement->seats[rank].rail);
    }
}

static void put_seats(json_object *document, const shc_placement *placement)
{
    json_object *hosts = put_array(document, "hosts");
    for (int host = 0; host < placement->host_count; host++) {
        put_host(put_object(hosts, NULL), placement, &placement->hosts[host]);
    }
    json_object *ring = put_array(document, "ring");
    for (int position = 0; position < placement->ranks; position++) {
        put_integer(ring, NULL, placement->ring[position]);
    }
}

void topo_show_seats(const shc_placement *placement, json_object *document)
{
    if (document != NULL) {
        put_seats(document, placement);
        return;
    }
    for (const shc_host *host = placement->hosts; host < placement->hosts + placement->host_count;
         host++) {
        const shc_host *first_alike = placement->hosts;
        while (!are_alike(placement, first_alike, host) && first_alike != host) {
            first_alike++;
        }
        if (first_alike == host) {
            print_kind(placement, host);
        }
    }
    printf("\nRing: %s\n", format_ranks(placement->ring, placement->ranks).text);
}
