/* A hint to the CPU. */
#ifndef SHC_BASE_CPU_H
#define SHC_BASE_CPU_H

/* For each turn of a loop that spins. */
static inline void shc_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif
