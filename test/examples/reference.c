/* What examples/train.c must print: the same network and optimizer, in one process and in doubles.
 * It shares no code with the example or the library. It has no backward pass of its own either:
 * gradients come from automatic differentiation, so the example's calculus is checked too.
 *
 *     reference STEPS MAX_GRADIENT_NORM */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    DEPTH = 3,
    FEATURES = 48,
    SAMPLES = 64,
    /* On the tape, a layer has its gains, shifts, and the matrix's row for each input. */
    PER_LAYER = (2 + FEATURES) * FEATURES,
    PARAMETERS = DEPTH * PER_LAYER,
    MAX_NODES = 8 * PARAMETERS
};

/* A value, and its derivatives with respect to the two earlier nodes that it came from. */
static struct node {
    double value;
    double adjoint;
    int from[2];
    double derivative[2];
} tape[MAX_NODES];
static int nodes;

static int record(double value, int left, double by_left, int right, double by_right)
{
    if (nodes == MAX_NODES) {
        abort();
    }
    tape[nodes] = (struct node){value, 0, {left, right}, {by_left, by_right}};
    return nodes++;
}

static int constant(double value)
{
    return record(value, 0, 0, 0, 0);
}

static int add(int a, int b)
{
    return record(tape[a].value + tape[b].value, a, 1, b, 1);
}

static int multiply(int a, int b)
{
    return record(tape[a].value * tape[b].value, a, tape[b].value, b, tape[a].value);
}

static int power(int a, double exponent)
{
    double base = tape[a].value;
    return record(pow(base, exponent), a, exponent * pow(base, exponent - 1), 0, 0);
}

static int hyperbolic_tangent(int a)
{
    return record(tanh(tape[a].value), a, pow(cosh(tape[a].value), -2), 0, 0);
}

/* Of the values to that power. */
static int average(const int *values, double exponent)
{
    int sum = constant(0);
    for (int i = 0; i < FEATURES; i++) {
        sum = add(sum, power(values[i], exponent));
    }
    return multiply(sum, constant(1.0 / FEATURES));
}

static void apply_layer(int first_parameter, int *x)
{
    int gains = first_parameter, shifts = gains + FEATURES, matrix = shifts + FEATURES;
    int minus_mean = multiply(average(x, 1), constant(-1));
    int y[FEATURES];
    for (int i = 0; i < FEATURES; i++) {
        y[i] = add(x[i], minus_mean);
    }
    int factor = power(add(average(y, 2), constant(1e-5)), -0.5);
    for (int i = 0; i < FEATURES; i++) {
        y[i] = add(multiply(multiply(y[i], factor), gains + i), shifts + i);
    }
    for (int i = 0; i < FEATURES; i++) {
        int sum = constant(0);
        for (int j = 0; j < FEATURES; j++) {
            sum = add(sum, multiply(matrix + j * FEATURES + i, y[j]));
        }
        x[i] = hyperbolic_tangent(sum);
    }
}

/* The inputs, and then the matrices, are sin(0), sin(1), sin(4), sin(9) and so on. */
static double draw(void)
{
    static double drawn;
    double value = sin(drawn * drawn);
    drawn++;
    return value;
}

/* Returns the sample's part of the loss, and adds its gradient to the parameters' adjoints. */
static double differentiate(const double *input)
{
    int x[FEATURES];
    nodes = PARAMETERS;
    for (int i = 0; i < FEATURES; i++) {
        x[i] = constant(input[i]);
    }
    for (int layer = 0; layer < DEPTH; layer++) {
        apply_layer(layer * PER_LAYER, x);
    }
    for (int i = 0; i < FEATURES; i++) {
        x[i] = add(x[i], constant(-input[i] * input[i == FEATURES - 1 ? 0 : i + 1]));
    }
    int loss = multiply(average(x, 2), constant(1.0 / SAMPLES));
    tape[loss].adjoint = 1;
    for (int at = loss; at >= PARAMETERS; at--) {
        for (int side = 0; side < 2; side++) {
            tape[tape[at].from[side]].adjoint += tape[at].adjoint * tape[at].derivative[side];
        }
    }
    return tape[loss].value;
}

/* Adam, with its corrections folded into the step's length. Clears the adjoints. */
static void descend(int step, double clip_factor)
{
    static double first[PARAMETERS], second[PARAMETERS];
    double root = sqrt(1 - pow(0.999, step));
    double length = 3e-3 * root / (1 - pow(0.9, step));
    for (int i = 0; i < PARAMETERS; i++) {
        double gradient = clip_factor * tape[i].adjoint;
        first[i] += 0.1 * (gradient - first[i]);
        second[i] += 0.001 * (gradient * gradient - second[i]);
        tape[i].value -= length * first[i] / (sqrt(second[i]) + 1e-8 * root);
        tape[i].adjoint = 0;
    }
}

int main(int argc, char **argv)
{
    static double inputs[SAMPLES][FEATURES];
    if (argc != 3) {
        fputs("usage: reference STEPS MAX_GRADIENT_NORM\n", stderr);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < SAMPLES * FEATURES; i++) {
        inputs[i / FEATURES][i % FEATURES] = draw();
    }
    for (int i = 0; i < PARAMETERS; i++) {
        int row = i % PER_LAYER / FEATURES;
        constant(row == 0 ? 1 : row == 1 ? 0 : draw() / sqrt(FEATURES));
    }
    for (int step = 1; step <= strtol(argv[1], NULL, 10); step++) {
        double loss = 0, norm = 0;
        for (int i = 0; i < SAMPLES; i++) {
            loss += differentiate(inputs[i]);
        }
        for (int i = 0; i < PARAMETERS; i++) {
            norm = hypot(norm, tape[i].adjoint);
        }
        printf("step %2d: loss %.9e, gradient norm %.9e\n", step, loss, norm);
        descend(step, fmin(1, strtod(argv[2], NULL) / (norm + 1e-6)));
    }
    return EXIT_SUCCESS;
}
