/* The worker's ELF file. The alignment lets it be mapped in place with pages of up to 64 KiB. */
    .section .worker, "a"
    .balign 65536
    .globl loader_image
loader_image:
    .incbin IMAGE

    .section .note.GNU-stack, "", @progbits
