/* The loader's only processor-specific part. */
#pragma once

#include <elf.h>
#include <stdint.h>

#ifndef __x86_64__
#error "add this processor's machine type and jump"
#endif

enum { JUMP_MACHINE = EM_X86_64 };

/* Enters a program as the kernel does: the stack pointer at argc, and no exit handler in rdx. */
static inline _Noreturn void jump_to(uintptr_t entry, void *stack)
{
    __asm__ volatile("mov %0, %%rsp; xor %%edx, %%edx; xor %%ebp, %%ebp; jmp *%1"
                     :
                     : "D"(stack), "a"(entry)
                     : "memory");
    __builtin_unreachable();
}
