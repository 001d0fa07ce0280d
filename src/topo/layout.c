/* Reads a list of hosts, and seats ranks on them as a launcher would. */
#include "topo/layout.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum {
    MOST_LISTED_GPUS = 256
};

typedef struct layout {
    int *sizes; /* by host */
    size_t capacity;
    int hosts;
    int ranks;
    int most_local;
    int gpus[MOST_LISTED_GPUS];
    int gpu_count;
} layout;

/* Returns 0 if there is no number, and something over the limit if it is too large. */
static long long read_number(const char **text)
{
    long long number = 0;
    for (; isdigit((unsigned char)**text); ++*text) {
        number = number > SHC_LAYOUT_MOST_RANKS ? number : number * 10 + (**text - '0');
    }
    return number;
}

static shc_status parse(const char *text, layout *job)
{
    const char *at = text;
    do {
        long long hosts = 1;
        long long size = read_number(&at);
        if (*at == 'x') {
            at++;
            hosts = size;
            size = read_number(&at);
        }
        if (hosts == 0 || size == 0 || (*at != ',' && *at != '\0')) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "\"%.64s\" is not a list of hosts: write 4x8 for 4 hosts of 8 ranks, "
                            "or 3,1,2 for the ranks of each host",
                            text);
        }
        if (job->ranks + hosts * size > SHC_LAYOUT_MOST_RANKS) {
            return shc_fail(SHC_ERR_ARGUMENT, "\"%.64s\" is over the limit of %d ranks", text,
                            SHC_LAYOUT_MOST_RANKS);
        }
        SHC_TRY(
            shc_reserve(&job->sizes, &job->capacity, (size_t)(job->hosts + hosts), sizeof(int)));
        job->ranks += (int)(hosts * size);
        job->most_local = size > job->most_local ? (int)size : job->most_local;
        while (hosts-- > 0) {
            job->sizes[job->hosts++] = (int)size;
        }
    } while (*at++ == ',');
    return SHC_OK;
}

/* -1 if the machine has none such. */
static int find_gpu(const shc_machine *machine, const char *name)
{
    const char *end = name;
    long long index = read_number(&end);
    if (end == name || *end != '\0') {
        return shc_machine_find_gpu(machine, name);
    }
    return index < shc_machine_count_gpus(machine) ? (int)index : -1;
}

static shc_status parse_gpus(const char *text, const shc_machine *machine, layout *job)
{
    do {
        char name[32];
        size_t length = strcspn(text, ",");
        shc_copy_text(name, shc_min(length + 1, sizeof name), text);
        int gpu = length < sizeof name ? find_gpu(machine, name) : -1;
        if (gpu < 0) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "\"%s\" is not one of the topology's %d GPUs: give an index from 0, or "
                            "a PCI address such as 0000:3b:00.0",
                            name, shc_machine_count_gpus(machine));
        }
        if (job->gpu_count == MOST_LISTED_GPUS) {
            return shc_fail(SHC_ERR_ARGUMENT, "the list of GPUs is over the limit of %d",
                            MOST_LISTED_GPUS);
        }
        job->gpus[job->gpu_count++] = gpu;
        text += length;
    } while (*text++ == ',');
    return SHC_OK;
}

/* Among a host's first `ranks` ranks. */
static int count_users(const layout *job, int gpu, int ranks)
{
    int users = 0;
    for (int at = 0; at < job->gpu_count; at++) {
        users += job->gpus[at] == gpu ? ranks / job->gpu_count + (at < ranks % job->gpu_count) : 0;
    }
    return users;
}

static void seat(const layout *job, const shc_machine *machine, int host, int local,
                 shc_location *location)
{
    if (job->gpu_count > 0) {
        int gpu = job->gpus[local % job->gpu_count];
        shc_machine_locate_at_gpu(machine, gpu, count_users(job, gpu, local),
                                  count_users(job, gpu, job->sizes[host]), false, location);
    } else {
        shc_machine_locate(machine, local, job->sizes[host], false, location);
    }
    location->host = host;
    snprintf(location->host_name, sizeof location->host_name, "host%d", host);
}

static void seat_by_slot(const layout *job, const shc_machine *machine, shc_location *next)
{
    for (int host = 0; host < job->hosts; host++) {
        for (int local = 0; local < job->sizes[host]; local++) {
            seat(job, machine, host, local, next++);
        }
    }
}

static void seat_by_node(const layout *job, const shc_machine *machine, shc_location *next)
{
    for (int local = 0; local < job->most_local; local++) {
        for (int host = 0; host < job->hosts; host++) {
            if (local < job->sizes[host]) {
                seat(job, machine, host, local, next++);
            }
        }
    }
}

static shc_status place(const layout *job, shc_rank_mapping mapping, const shc_machine *machine,
                        shc_placement **placement)
{
    shc_location *locations = calloc((size_t)job->ranks, sizeof *locations);
    if (locations == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the locations of %d ranks", job->ranks);
    }
    (mapping == SHC_MAP_BY_NODE ? seat_by_node : seat_by_slot)(job, machine, locations);
    shc_status status = shc_placement_create(locations, job->ranks, placement);
    free(locations);
    return status;
}

shc_status shc_layout_place(const char *hosts, shc_rank_mapping mapping, const char *gpus,
                            const shc_machine *machine, shc_placement **placement)
{
    layout job = {0};
    shc_status status = parse(hosts, &job);
    if (status == SHC_OK && gpus != NULL) {
        status = parse_gpus(gpus, machine, &job);
    }
    if (status == SHC_OK) {
        status = place(&job, mapping, machine, placement);
    }
    free(job.sizes);
    return status;
}
