// The ROM's first instructions, which enter 64-bit mode, and the entry of system calls.
#define ROM 0xF0000

  .section .reset, "ax"
  .code16
  ljmp $ROM >> 4, $boot - start
  .balign 16

  .text
  .globl start
start:
gdt:
  .quad 0, 0x00AF9B000000FFFF, 0x00CF93000000FFFF  // Code and data.
gdt_pointer:
  .word gdt_pointer - gdt - 1
  .long gdt

boot:
  // Three levels of tables, which map the first 4 MiB to themselves until system.c has made its own.
  movl $0x2003, 0x1000
  movl $0x3003, 0x2000
  movl $0x83, 0x3000
  movl $0x200083, 0x3008
  mov $0x1000, %eax
  mov %eax, %cr3
  mov $0x40620, %eax  // PAE, SSE and XSAVE.
  mov %eax, %cr4
  mov $0xC0000080, %ecx
  mov $0x101, %eax  // Long mode and SYSCALL.
  xor %edx, %edx
  wrmsr
  lgdtl %cs:gdt_pointer - start
  mov $0x80010023, %eax  // Paging, with write protection.
  mov %eax, %cr0
  ljmpl $8, $long_mode

  .code64
long_mode:
  mov $stack_top, %esp
  jmp run_program

// The program runs in ring 0 too, so a jump returns to it.
  .globl system_call_entry
system_call_entry:
  mov %rsp, stack_top
  mov $stack_top, %esp
  .irp register, rcx, r11, r9, r8, r10, rdx, rsi, rdi
  push %\register
  .endr
  mov %rax, %rdi
  mov %rsp, %rsi
  call system_call
  .irp register, rdi, rsi, rdx, r10, r8, r9
  pop %\register
  .endr
  popf
  pop %rcx
  mov stack_top, %rsp
  jmp *%rcx

  .bss
  .balign 16
  .skip 16384
stack_top:
  .skip 8

  .section .note.GNU-stack, "", @progbits
