/* Seeded random numbers, and elements of every dtype. It shares no code with src/kernel. */
#ifndef SHC_TEST_NUMBERS_H
#define SHC_TEST_NUMBERS_H

#include <stdbool.h>

#include "shardcoll.h"

/* Random bits that depend only on the arguments, so one rank can tell what another holds. */
uint64_t number_hash(uint64_t a, uint64_t b, uint64_t c);

/* The next of a sequence of numbers below `limit`. */
size_t number_draw(uint64_t *state, size_t limit);

/* A whole number from -limit to limit. */
double number_within(uint64_t bits, unsigned limit);

/* The bits in a floating-point dtype's significand, the hidden one included; 0 for integers. */
int number_precision(shc_dtype dtype);

/* Element `index` of an array that needs no alignment. Floats round to nearest even. */
double number_load(const void *array, size_t index, shc_dtype dtype);
void number_store(void *array, size_t index, shc_dtype dtype, double value);
double number_round(shc_dtype dtype, double value);

/* The same for integers, which a double cannot always hold. Storing wraps. */
int64_t integer_load(const void *array, size_t index, shc_dtype dtype);
void integer_store(void *array, size_t index, shc_dtype dtype, uint64_t value);

#endif
