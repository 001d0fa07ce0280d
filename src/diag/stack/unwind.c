/* Steps from a frame to its caller by the call frame information that libdw decodes.
 *
 * Of a thread that is not running, the kernel tells only sp and pc. Code that keeps a frame pointer
 * needs that too, and often no inner frame has saved it. It is then recovered from the stack, which
 * is why the steps are taken here and not by libdwfl. */
#include "diag/stack/unwind.h"

#include <dwarf.h>
#include <stdlib.h>

#include "diag/stack/binary.h"

enum {
    MOST_OPERANDS = 8,
    MOST_CODE_BYTES = 16 * 1024,
    WORD_BYTES = sizeof(uint64_t),
    STACK_ALIGNMENT = 16
};

typedef enum outcome {
    STEPPED,
    OUTERMOST,
    NO_FILE,
    NO_RULES,
    NO_REGISTER,
    NO_MEMORY
} outcome;

static const char *const problems[] = {
    [NO_FILE] = "the stack is cut at code whose file is missing or has changed",
    [NO_RULES] = "the stack is cut at code that has no usable unwind table",
    [NO_REGISTER] =
        "the stack is cut: the way to the next caller is in a register that is not known",
    [NO_MEMORY] = "the stack is cut: the next caller lies beyond the part that was copied"};

typedef struct unwinder {
    shc_symbols **symbols;
    shc_space *space;
    const shc_snapshot *snapshot;
} unwinder;

/* ---- DWARF expressions, as far as compilers, linkers and the C library use them for frames ----
 */

typedef struct machine {
    const shc_snapshot *snapshot;
    const shc_registers *registers;
    uint64_t frame_address; /* the CFA: the stack pointer before the call */
    uint64_t operands[MOST_OPERANDS];
    size_t count;
    outcome outcome; /* STEPPED until something fails */
} machine;

static uint64_t fail(machine *run, outcome why)
{
    run->outcome = run->outcome == STEPPED ? why : run->outcome;
    return 0;
}

static uint64_t pop(machine *run)
{
    return run->count > 0 ? run->operands[--run->count] : fail(run, NO_RULES);
}

static uint64_t read_register(machine *run, uint64_t number)
{
    return shc_register_is_known(run->registers, number) ? run->registers->values[number]
                                                         : fail(run, NO_REGISTER);
}

static uint64_t read_stack(machine *run, uint64_t address)
{
    uint64_t at = address - run->snapshot->stack_address;
    uint64_t word;
    if (at > run->snapshot->stack_bytes || run->snapshot->stack_bytes - at < sizeof word) {
        return fail(run, NO_MEMORY);
    }
    memcpy(&word, run->snapshot->stack + at, sizeof word);
    return word;
}

static uint64_t combine(machine *run, uint8_t operation)
{
    uint64_t right = pop(run);
    uint64_t left = pop(run);
    switch (operation) {
    case DW_OP_plus:
        return left + right;
    case DW_OP_and:
        return left & right;
    case DW_OP_shl:
        return left << (right & 63);
    case DW_OP_ge:
        return (int64_t)left >= (int64_t)right;
    default:
        return fail(run, NO_RULES);
    }
}

/* Takes the operation's operands, and gives its result. */
static uint64_t operate(machine *run, const Dwarf_Op *op)
{
    switch (op->atom) {
    case DW_OP_lit0 ... DW_OP_lit31:
        return op->atom - DW_OP_lit0;
    case DW_OP_const1u ... DW_OP_consts:
        return op->number;
    case DW_OP_breg0 ... DW_OP_breg31:
        return read_register(run, op->atom - DW_OP_breg0) + op->number;
    case DW_OP_bregx:
        return read_register(run, op->number) + op->number2;
    case DW_OP_regx:
        return read_register(run, op->number);
    case DW_OP_call_frame_cfa:
        return run->frame_address;
    case DW_OP_plus_uconst:
        return pop(run) + op->number;
    case DW_OP_deref:
        return read_stack(run, pop(run));
    case DW_OP_stack_value:
        return pop(run);
    default:
        return combine(run, op->atom);
    }
}

static uint64_t evaluate(machine *run, const Dwarf_Op *ops, size_t count)
{
    run->count = 0;
    run->outcome = STEPPED;
    for (size_t i = 0; i < count; i++) {
        uint64_t result = operate(run, &ops[i]);
        if (run->count == MOST_OPERANDS) {
            return fail(run, NO_RULES);
        }
        run->operands[run->count++] = result;
    }
    return pop(run);
}

/* ---- One step ---- */

/* The caller frees *rules. */
static outcome find_rules(const unwinder *walk, uint64_t pc, Dwarf_Frame **rules)
{
    const shc_module *module = shc_space_module(walk->space, pc);
    const shc_binary *binary =
        module != NULL ? shc_binary_open(walk->symbols, module->path, module->build) : NULL;
    *rules = NULL;
    if (binary == NULL) {
        return module != NULL ? NO_FILE : NO_RULES;
    }
    return dwarf_cfi_addrframe(binary->cfi, pc - module->bias, rules) == 0 ? STEPPED : NO_RULES;
}

/* What a register held in the caller. OUTERMOST if the rules call it undefined. */
static outcome restore(machine *run, Dwarf_Frame *rules, int number, uint64_t *value)
{
    Dwarf_Op room[3];
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_frame_register(rules, number, room, &ops, &count) != 0) {
        return NO_RULES;
    }
    if (count == 0 && ops != NULL) {
        return OUTERMOST;
    }
    if (count == 0) {
        *value = evaluate(run, &(Dwarf_Op){.atom = DW_OP_regx, .number = (Dwarf_Word)number}, 1);
        return run->outcome;
    }
    *value = evaluate(run, ops, count);
    if (ops[count - 1].atom != DW_OP_stack_value && ops[count - 1].atom != DW_OP_regx) {
        *value = read_stack(run, *value);
    }
    return run->outcome;
}

/* Turns a frame's registers into its caller's, or leaves them as they are. */
static outcome apply_rules(const unwinder *walk, Dwarf_Frame *rules, shc_registers *registers)
{
    machine run = {.snapshot = walk->snapshot, .registers = registers};
    bool is_signal;
    int return_register = dwarf_frame_info(rules, NULL, NULL, &is_signal);
    Dwarf_Op *ops;
    size_t count;
    if (return_register < 0 || dwarf_frame_cfa(rules, &ops, &count) != 0) {
        return NO_RULES;
    }
    run.frame_address = evaluate(&run, ops, count);
    uint64_t pc = 0;
    outcome result = run.outcome;
    if (result == STEPPED) {
        result = restore(&run, rules, return_register, &pc);
    }
    if (result != STEPPED || pc == 0) {
        return result != STEPPED ? result : OUTERMOST;
    }
    /* A signal returns to the instruction that it stopped, and a call to the next. */
    shc_registers caller = {.pc = shc_cpu_plain_address(pc) - !is_signal};
    for (int number = 0; number < SHC_REGISTERS; number++) {
        uint64_t value;
        if ((number != return_register || is_signal) &&
            restore(&run, rules, number, &value) == STEPPED) {
            shc_register_set(&caller, number, value);
        }
    }
    shc_register_set(&caller, SHC_STACK_POINTER, run.frame_address);
    *registers = caller;
    return STEPPED;
}

static outcome step(const unwinder *walk, shc_registers *registers)
{
    Dwarf_Frame *rules;
    outcome result = find_rules(walk, registers->pc, &rules);
    if (result == STEPPED) {
        result = apply_rules(walk, rules, registers);
    }
    free(rules);
    return result;
}

/* ---- A frame pointer that is not known ---- */

/* Stacks are full of return addresses from earlier calls, but few of those lead to the root. */
static bool leads_to_root(const unwinder *walk, shc_registers registers)
{
    outcome result = STEPPED;
    for (int depth = 0; depth < SHC_MOST_STACK_FRAMES && result == STEPPED; depth++) {
        result = step(walk, &registers);
    }
    return result == STEPPED || result == OUTERMOST;
}

/* A signal handler returns to code that follows no call. */
static bool ends_a_signal(const unwinder *walk, uint64_t pc)
{
    Dwarf_Frame *rules;
    bool is_signal = false;
    if (find_rules(walk, pc, &rules) == STEPPED) {
        dwarf_frame_info(rules, NULL, NULL, &is_signal);
    }
    free(rules);
    return is_signal;
}

/* Whether a function can return to just after `pc`. *callee is that function, or 0 if unknown. */
static bool is_return_point(const unwinder *walk, uint64_t pc, uint64_t *callee)
{
    unsigned char code[SHC_CALL_BYTES];
    return shc_space_module(walk->space, pc) != NULL &&
           shc_space_read(walk->space, pc + 1 - sizeof code, code, sizeof code) &&
           (shc_cpu_ends_with_call(code, pc + 1, callee) || ends_a_signal(walk, pc));
}

/* How far below the frame pointer the function has saved registers. */
static uint64_t saved_bytes(Dwarf_Frame *rules)
{
    int64_t lowest = 0;
    int64_t frame_pointer = 0;
    for (int number = 0; number < SHC_REGISTERS; number++) {
        Dwarf_Op room[3];
        Dwarf_Op *ops;
        size_t count;
        if (dwarf_frame_register(rules, number, room, &ops, &count) == 0 && count == 2 &&
            ops[1].atom == DW_OP_plus_uconst) {
            int64_t offset = (int64_t)ops[1].number;
            lowest = offset < lowest ? offset : lowest;
            frame_pointer = number == SHC_FRAME_POINTER ? offset : frame_pointer;
        }
    }
    return (uint64_t)(frame_pointer - lowest);
}

/* The lowest place for the frame pointer, by the function's code so far. Returns whether it should
 * be just there. */
static bool predict_frame_pointer(const unwinder *walk, Dwarf_Frame *rules,
                                  const shc_registers *frame, uint64_t function, uint64_t *lowest)
{
    unsigned char code[MOST_CODE_BYTES];
    size_t bytes = shc_min(frame->pc - function, sizeof code);
    bytes = shc_space_read(walk->space, function, code, bytes) ? bytes : 0;
    uint64_t frame_bytes = shc_cpu_local_bytes(code, bytes) + saved_bytes(rules);
    *lowest = shc_round_up(frame->values[SHC_STACK_POINTER] + frame_bytes, STACK_ALIGNMENT);
    return bytes == frame->pc - function && !shc_cpu_frame_may_grow(code, bytes);
}

/* A cut stack is better than a wrong one, so a guess needs two of three witnesses: the prologue
 * predicts it, it returns to a call of this very function, and it leads to the root. */
static outcome guess_step(const unwinder *walk, Dwarf_Frame *rules, shc_registers *registers)
{
    uint64_t function = shc_space_function_start(walk->space, registers->pc);
    if (function == 0) {
        return NO_REGISTER;
    }
    uint64_t lowest;
    bool is_predicted = predict_frame_pointer(walk, rules, registers, function, &lowest);
    uint64_t end = walk->snapshot->stack_address + walk->snapshot->stack_bytes;
    if (lowest < walk->snapshot->stack_address) { /* the registers are wild */
        return NO_MEMORY;
    }
    for (uint64_t guess = lowest; guess < end; guess += WORD_BYTES) {
        shc_registers caller = *registers;
        uint64_t callee;
        shc_register_set(&caller, SHC_FRAME_POINTER, guess);
        if (apply_rules(walk, rules, &caller) != STEPPED ||
            !is_return_point(walk, caller.pc, &callee)) {
            continue;
        }
        int witnesses = (is_predicted && guess == lowest) + (callee == function);
        if (witnesses == 2 || (witnesses == 1 && leads_to_root(walk, caller))) {
            *registers = caller;
            return STEPPED;
        }
    }
    return NO_REGISTER;
}

static outcome step_or_guess(const unwinder *walk, shc_registers *registers)
{
    outcome result = step(walk, registers);
    Dwarf_Frame *rules = NULL;
    if (result == NO_REGISTER && !shc_register_is_known(registers, SHC_FRAME_POINTER) &&
        find_rules(walk, registers->pc, &rules) == STEPPED) {
        result = guess_step(walk, rules, registers);
    }
    free(rules);
    return result;
}

shc_backtrace shc_unwind(shc_symbols **symbols, shc_space *space, const shc_snapshot *snapshot)
{
    const unwinder walk = {symbols, space, snapshot};
    shc_registers registers = snapshot->registers;
    shc_backtrace trace = {.addresses = {registers.pc}, .count = 1};
    if (!SHC_CPU_IS_KNOWN) {
        trace.problem = "callers are shown only on x86-64 and AArch64";
        return trace;
    }
    outcome result = STEPPED;
    while (trace.count < SHC_COUNT_OF(trace.addresses) &&
           (result = step_or_guess(&walk, &registers)) == STEPPED) {
        trace.addresses[trace.count++] = registers.pc;
    }
    trace.problem = problems[result];
    return trace;
}
