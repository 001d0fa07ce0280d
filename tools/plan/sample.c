/* Chooses the ranks, and divides the job into teams as model/team.h describes. */
#include "plan/sample.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/error.h"

enum {
    MOST_RANKS_OF_SMALL_JOB = 128
};

static shc_status out_of_memory(const shc_placement *job)
{
    return shc_fail(SHC_ERR_MEMORY, "out of memory for the teams of %d ranks", job->ranks);
}

/* The placement of `count` ranks, `stride` apart. Its hosts are numbered anew. */
static shc_status place_part(const shc_placement *job, int first, int stride, int count,
                             shc_placement **part)
{
    shc_location *locations = calloc((size_t)count, sizeof *locations);
    int *numbers = calloc((size_t)job->host_count, sizeof *numbers); /* from 1 */
    bool allocated = locations != NULL && numbers != NULL;
    for (int i = 0, hosts = 0; allocated && i < count; i++) {
        int rank = first + i * stride;
        int *number = &numbers[job->seats[rank].host];
        *number = *number > 0 ? *number : ++hosts;
        locations[i] = job->locations[rank];
        locations[i].host = *number - 1;
    }
    shc_status status =
        allocated ? shc_placement_create(locations, count, part) : out_of_memory(job);
    free(locations);
    free(numbers);
    return status;
}

/* A team of all ranks is the job itself. */
static shc_status join(const plan_sample *sample, shc_placement **part, int first, int stride,
                       int count, sample_member *member)
{
    if (count < sample->job->ranks && *part == NULL) {
        SHC_TRY(place_part(sample->job, first, stride, count, part));
    }
    member->placement = *part != NULL ? *part : sample->job;
    return SHC_OK;
}

/* Host-mates' schedules hardly differ in size, so the first in a communicator stands for all. */
static shc_status measure(const plan_sample *sample, sample_member *member,
                          const sample_member *mate)
{
    if (mate != NULL && mate->placement == member->placement) {
        member->bytes = mate->bytes;
        return SHC_OK;
    }
    return shc_footprint_bytes(member->placement, sample->settings, member->rank, &member->bytes);
}

/* With one replica or one shard, a team of all ranks is the model's main communicator. */
static shc_status measure_teams(const plan_sample *sample, sample_rank *r)
{
    const sample_rank *mate = r > sample->ranks && r[-1].host == r->host ? r - 1 : NULL;
    SHC_TRY(measure(sample, &r->all, mate != NULL ? &mate->all : NULL));
    if (sample->replicas > 1) {
        SHC_TRY(measure(sample, &r->shards, mate != NULL ? &mate->shards : NULL));
    }
    if (sample->replicas > 1 && sample->shard_ranks > 1) {
        SHC_TRY(measure(sample, &r->replicas, mate != NULL ? &mate->replicas : NULL));
    }
    return SHC_OK;
}

static shc_status examine(plan_sample *sample, int rank)
{
    int width = sample->shard_ranks;
    int replica = rank / width;
    int shard = rank % width;
    sample_rank *r = &sample->ranks[sample->rank_count++];
    *r = (sample_rank){.rank = rank,
                       .host = sample->job->seats[rank].host,
                       .all = {.placement = sample->job, .rank = rank},
                       .shards.rank = shard,
                       .replicas.rank = replica};
    SHC_TRY(join(sample, &sample->parts[replica], replica * width, 1, width, &r->shards));
    SHC_TRY(join(sample, &sample->parts[sample->replicas + shard], shard, width, sample->replicas,
                 &r->replicas));
    return measure_teams(sample, r);
}

static int find_host(const shc_placement *job, int size)
{
    int host = 0;
    while (job->hosts[host].size != size) {
        host++;
    }
    return host;
}

shc_status sample_take(plan_sample *sample)
{
    const shc_placement *job = sample->job;
    sample->replicas = job->ranks / sample->shard_ranks;
    sample->parts =
        calloc((size_t)sample->replicas + (size_t)sample->shard_ranks, sizeof(shc_placement *));
    sample->ranks = calloc(shc_max(MOST_RANKS_OF_SMALL_JOB, 2 * (size_t)job->most_local),
                           sizeof *sample->ranks);
    if (sample->parts == NULL || sample->ranks == NULL) {
        return out_of_memory(job);
    }
    int largest = find_host(job, job->most_local);
    int smallest = find_host(job, job->fewest_local);
    for (int host = 0; host < job->host_count; host++) {
        if (job->ranks > MOST_RANKS_OF_SMALL_JOB && host != largest && host != smallest) {
            continue;
        }
        sample->host_count++;
        for (int local = 0; local < job->hosts[host].size; local++) {
            SHC_TRY(examine(sample, job->hosts[host].ranks[local]));
        }
    }
    return SHC_OK;
}

void sample_free(plan_sample *sample)
{
    for (int i = 0; sample->parts != NULL && i < sample->replicas + sample->shard_ranks; i++) {
        shc_placement_free(sample->parts[i]);
    }
    free(sample->parts);
    free(sample->ranks);
}

shc_status sample_call(sample_member *member, const shc_settings *settings, const shc_task *task,
                       shc_algorithm_id *algorithm, uint64_t *sent_bytes)
{
    shc_plan plan = shc_plan_choose(member->placement, settings, task);
    shc_exports *exports = &member->exports[plan.algorithm];
    if (!member->knows[plan.algorithm]) {
        SHC_TRY(shc_footprint_exports(member->placement, plan.algorithm, task->collective,
                                      member->rank, exports));
        member->knows[plan.algorithm] = true;
    }
    *algorithm = plan.algorithm;
    *sent_bytes = 0;
    for (shc_form form = 0; form < SHC_FORM_END; form++) {
        *sent_bytes +=
            exports->blocks[form] * task->block_elements * shc_dtype_bytes(plan.dtypes[form]);
    }
    return SHC_OK;
}
