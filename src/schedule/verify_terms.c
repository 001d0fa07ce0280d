/* Keeps the expression that each block holds, and checks those that reach an output. */
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "schedule/verify_parts.h"

/* A term is an index times KINDS, plus its kind. */
enum {
    INPUT = 1,
    ARRIVAL,
    OPERATION,
    KINDS
};

enum {
    MOST_ROUNDINGS = 2
};

shc_status shc_terms_init(shc_terms *terms, int ranks, int blocks)
{
    *terms = (shc_terms){.blocks = blocks,
                         .outputs = calloc((size_t)ranks * (size_t)blocks, sizeof(shc_output))};
    return terms->outputs != NULL ? SHC_OK : shc_verify_out_of_memory();
}

void shc_terms_clear(shc_terms *terms)
{
    free(terms->arrivals);
    free(terms->operations);
    free(terms->operands);
    free(terms->outputs);
}

shc_term shc_term_of_input(int rank)
{
    return (shc_term)rank * KINDS + INPUT;
}

shc_status shc_terms_expect(shc_terms *terms, shc_term *arrival)
{
    SHC_TRY(shc_reserve(&terms->arrivals, &terms->arrival_capacity, terms->arrival_count + 1,
                        sizeof(shc_term)));
    *arrival = (shc_term)terms->arrival_count++ * KINDS + ARRIVAL;
    return SHC_OK;
}

void shc_terms_deliver(shc_terms *terms, shc_term arrival, shc_term sent)
{
    terms->arrivals[arrival / KINDS] = sent;
}

shc_status shc_terms_operate(shc_terms *terms, shc_operation operation, shc_term *result)
{
    SHC_TRY(shc_reserve(&terms->operations, &terms->operation_capacity, terms->operation_count + 1,
                        sizeof operation));
    operation.first_operand = (uint32_t)terms->operand_count;
    terms->operations[terms->operation_count] = operation;
    *result = (shc_term)terms->operation_count++ * KINDS + OPERATION;
    return SHC_OK;
}

shc_status shc_terms_add_operand(shc_terms *terms, shc_term operand)
{
    SHC_TRY(shc_reserve(&terms->operands, &terms->operand_capacity, terms->operand_count + 1,
                        sizeof operand));
    terms->operands[terms->operand_count++] = operand;
    return SHC_OK;
}

/* What was first sent, however often it was passed on. Shortens that chain for the next time. */
static shc_term origin(shc_terms *terms, shc_term term)
{
    shc_term first = term;
    while (first % KINDS == ARRIVAL) {
        first = terms->arrivals[first / KINDS];
    }
    while (term != first) {
        shc_term sent = terms->arrivals[term / KINDS];
        terms->arrivals[term / KINDS] = first;
        term = sent;
    }
    return first;
}

/* The reading of one output's expression. */
typedef struct reading {
    shc_terms *terms;
    const shc_claim *claim;
    int block;
    bool reduces;
    bool *seen; /* by rank: whether the expression has its input */
    shc_term top;
    int most_roundings;
    uint64_t shape;
} reading;

/* The way from an output down to a term: the step that uses it, and what is still done to it. */
typedef struct path {
    int rank;
    int step;
    int scalings;
    int roundings;
} path;

static shc_status read_input(reading *r, int rank, path at)
{
    shc_collective collective = r->claim->task.collective;
    int source =
        collective == SHC_BROADCAST || collective == SHC_SCATTER ? r->claim->root : r->block;
    if (!r->reduces && rank != source) {
        return shc_reject(SHC_ERR_INTERNAL, at.rank, at.step,
                          "puts rank %d's input in block %d, which is for rank %d's", rank,
                          r->block, source);
    }
    if (r->seen[rank]) {
        return shc_reject(SHC_ERR_INTERNAL, at.rank, at.step,
                          "adds rank %d's input to block %d, which has it twice", rank, r->block);
    }
    if (at.scalings != r->reduces) {
        return shc_reject(SHC_ERR_INTERNAL, at.rank, at.step,
                          "takes rank %d's input to block %d, which is then scaled %d times", rank,
                          r->block, at.scalings);
    }
    r->seen[rank] = true;
    r->most_roundings = at.roundings > r->most_roundings ? at.roundings : r->most_roundings;
    r->shape = shc_hash_word(r->shape, shc_term_of_input(rank));
    return SHC_OK;
}

static shc_status read_term(reading *r, shc_term term, path at)
{
    const shc_terms *terms = r->terms;
    term = origin(r->terms, term);
    size_t index = term / KINDS;
    if (term % KINDS == INPUT) {
        return read_input(r, (int)index, at);
    }
    const shc_operation *operation = &terms->operations[index];
    at = (path){operation->rank, operation->step, at.scalings + operation->scales,
                at.roundings + operation->rounds};
    if (at.roundings > MOST_ROUNDINGS) {
        return shc_reject(SHC_ERR_INTERNAL, at.rank, at.step,
                          "rounds block %d to 16 bits, and it is rounded twice more", r->block);
    }
    size_t first = operation->first_operand;
    size_t end =
        index + 1 < terms->operation_count ? operation[1].first_operand : terms->operand_count;
    r->shape = shc_hash_word(r->shape, ((end - first) * SHC_FORM_END + operation->form) * KINDS);
    for (size_t operand = first; operand < end; operand++) {
        SHC_TRY(read_term(r, terms->operands[operand], at));
    }
    return SHC_OK;
}

static shc_status read_output(reading *r, int rank, const shc_output *output)
{
    int ranks = r->claim->placement->ranks;
    memset(r->seen, 0, (size_t)ranks * sizeof *r->seen);
    r->shape = 0;
    SHC_TRY(read_term(r, r->top, (path){.rank = rank, .step = output->step}));
    for (int input = 0; r->reduces && input < ranks; input++) {
        if (!r->seen[input]) {
            return shc_reject(SHC_ERR_INTERNAL, rank, output->step,
                              "writes block %d without rank %d's input", r->block, input);
        }
    }
    return SHC_OK;
}

/* A broadcast has one buffer, so the root's output is there from the start. */
static bool must_write(const shc_claim *claim, int rank, int block)
{
    return shc_claim_has_output(claim, rank, block) &&
           (claim->task.collective != SHC_BROADCAST || rank != claim->root);
}

static shc_status check_block(reading *r)
{
    shc_terms *terms = r->terms;
    int reference = -1; /* the rank whose expression was read last */
    for (int rank = 0; rank < r->claim->placement->ranks; rank++) {
        const shc_output *output = &terms->outputs[rank * terms->blocks + r->block];
        if (output->term == 0 && must_write(r->claim, rank, r->block)) {
            return shc_fail(SHC_ERR_INTERNAL, "rank %d has no step that writes block %d", rank,
                            r->block);
        }
        if (output->term == 0 || (reference >= 0 && origin(terms, output->term) == r->top)) {
            continue;
        }
        uint64_t shape = r->shape;
        r->top = origin(terms, output->term);
        SHC_TRY(read_output(r, rank, output));
        if (r->reduces && reference >= 0 && r->shape != shape) {
            return shc_reject(SHC_ERR_INTERNAL, rank, output->step,
                              "writes block %d from other additions than rank %d does", r->block,
                              reference);
        }
        reference = rank;
    }
    return SHC_OK;
}

shc_status shc_terms_check(shc_terms *terms, const shc_claim *claim, shc_proof *proof)
{
    reading r = {.terms = terms,
                 .claim = claim,
                 .reduces = shc_collective_reduces(claim->task.collective),
                 .seen = calloc((size_t)claim->placement->ranks, sizeof *r.seen)};
    shc_status status = r.seen != NULL ? SHC_OK : shc_verify_out_of_memory();
    for (; status == SHC_OK && r.block < terms->blocks; r.block++) {
        status = check_block(&r);
        proof->order = r.block == 0 || r.shape == proof->order ? r.shape : 0;
    }
    proof->most_roundings = r.most_roundings;
    free(r.seen);
    return status;
}
