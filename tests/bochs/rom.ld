/* The processor starts at the ROM's last 16 bytes. */
SECTIONS {
  .text 0xF0000 : { *(.text*) *(.rodata*) }
  .reset 0xFFFF0 : { *(.reset) }
  .bss 0x100000 (NOLOAD) : { *(.bss*) }
  /DISCARD/ : { *(*) }
}
