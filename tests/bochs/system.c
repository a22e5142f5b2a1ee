// As much of Linux as a test program needs on one emulated core. The disk is a tar archive of the program, its
// libraries and its arguments. Other calls fail, so no thread starts and no file is written. A fault stops the
// emulator.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <elf.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

enum { kPage = 4096, kPages = (1 << 30) / kPage, kOwnPages = 1024, kSector = 512, kStackBytes = 8 << 20 };
enum { kPresent = 1, kWritable = 2, kDirty = 1 << 6, kTaken = 1 << 9 };  // Bits of a page's entry.
enum { kFirstFile = 3, kMostFiles = 16 };
enum { kVectorState = 0xE7, kTileState = 0x60000 };  // Bits of XCR0.

typedef struct {
  char name[124];
  char octal_size[kSector - 124];
  char contents[];
} File;

// Each page is mapped to itself or not at all.
static _Alignas(kPage) volatile uint64_t entries[kPages];
static const File* archive;
static struct {
  const File* file;
  size_t position;
} open_files[kMostFiles];

static void out(uint16_t port, uint8_t value) { asm volatile("outb %0, %1" : : "a"(value), "d"(port)); }

static uint8_t in(uint16_t port) {
  uint8_t value;
  asm volatile("inb %1, %0" : "=a"(value) : "d"(port));
  return value;
}

static void set_register(uint32_t index, uint64_t value) {
  asm volatile("wrmsr" : : "c"(index), "a"(value), "d"(value >> 32));
}

static void copy(void* to, const void* from, size_t bytes) {
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
}

static void clear(void* to, size_t bytes) { asm volatile("rep stosb" : "+D"(to), "+c"(bytes) : "a"(0) : "memory"); }

static void enable_state(uint32_t wanted) {
  unsigned supported, b, c, d;
  __cpuid_count(0xD, 0, supported, b, c, d);
  asm volatile("xsetbv" : : "c"(0), "a"(wanted & supported), "d"(0));
}

static void set_pages(uintptr_t address, size_t bytes, uint64_t bits) {
  for (size_t page = address / kPage; page * kPage < address + bytes; ++page) {
    entries[page] = page * kPage | (entries[page] & kDirty) | bits;
  }
  asm volatile("mov %%cr3, %%rax; mov %%rax, %%cr3" : : : "rax", "memory");
}

static uint64_t bits_for(long protection) {
  return kTaken | (protection != PROT_NONE ? kPresent : 0) | (protection & PROT_WRITE ? kWritable : 0);
}

// Gives zeroed pages at `address` or, if that is 0, wherever they fit. It gives 0 if there are none.
static uintptr_t take_pages(uintptr_t address, size_t bytes) {
  for (size_t page = kOwnPages, run = 0; address == 0; ++page) {
    if (page == kPages) return 0;
    run = entries[page] & kTaken ? 0 : run + 1;
    if (run * kPage >= bytes) address = (page + 1 - run) * kPage;
  }
  set_pages(address, bytes, bits_for(PROT_WRITE));
  for (size_t at = address; at < address + bytes; at += kPage) {
    if (entries[at / kPage] & kDirty) clear((void*)at, kPage);
  }
  return address;
}

static void read_disk(void* to) {
  for (uint32_t sector = 0; sector < DISK_BYTES / kSector; ++sector) {
    if (sector % 256 == 0) {
      const uint8_t command[] = {0, sector, sector >> 8, sector >> 16, 0xE0, 0x20};  // Read 256 sectors.
      for (int i = 0; i < 6; ++i) out(0x1F2 + i, command[i]);
    }
    while ((in(0x1F7) & 0x88) != 0x08) continue;
    size_t words = kSector / 2;
    asm volatile("rep insw" : "+D"(to), "+c"(words) : "d"(0x1F0) : "memory");
  }
}

static size_t size_of(const File* file) {
  size_t size = 0;
  for (const char* digit = file->octal_size; *digit != 0; ++digit) size = size * 8 + (*digit - '0');
  return size;
}

// Folders are ignored.
static const File* find_file(const char* name) {
  for (const char* at = name; *at != 0; ++at) {
    if (*at == '/') name = at + 1;
  }
  for (const File* file = archive; file->name[0] != 0; file += 1 + (size_of(file) + kSector - 1) / kSector) {
    for (int i = 0; file->name[i] == name[i]; ++i) {
      if (name[i] == 0) return file;
    }
  }
  return NULL;
}

static long open_file(const char* name) {
  int descriptor = kFirstFile;
  while (descriptor < kMostFiles && open_files[descriptor].file != NULL) ++descriptor;
  if (descriptor == kMostFiles) return -EMFILE;
  open_files[descriptor].file = find_file(name);
  open_files[descriptor].position = 0;
  return open_files[descriptor].file != NULL ? descriptor : -ENOENT;
}

static long read_file(const File* file, void* to, size_t bytes, size_t position) {
  const size_t left = position < size_of(file) ? size_of(file) - position : 0;
  if (bytes > left) bytes = left;
  copy(to, file->contents + position, bytes);
  return bytes;
}

// To the printer, which the emulator connects to a file.
static long print(const char* text, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) {
    out(0x378, text[i]);
    out(0x37A, 0x0D);
    out(0x37A, 0x0C);
  }
  return bytes;
}

// The status goes to the emulator's own output.
static _Noreturn void finish(uint8_t status) {
  for (const char* text = "\nexit status "; *text != 0; ++text) out(0xE9, *text);
  for (int place = 100; place > 0; place /= 10) out(0xE9, '0' + status / place % 10);
  out(0xE9, '\n');
  for (const char* text = "Shutdown";; ++text) out(0x8900, *text);
}

static long call_on_file(long number, const long* a) {
  if (a[0] < 0 || a[0] >= kMostFiles || open_files[a[0]].file == NULL) return number == SYS_close ? 0 : -EBADF;
  const File* file = open_files[a[0]].file;
  long result = 0;
  if (number == SYS_close) open_files[a[0]].file = NULL;
  if (number == SYS_pread64) result = read_file(file, (void*)a[1], a[2], a[3]);
  if (number == SYS_read) {
    result = read_file(file, (void*)a[1], a[2], open_files[a[0]].position);
    open_files[a[0]].position += result;
  }
  if (number == SYS_fstat || number == SYS_newfstatat) {
    *(struct stat*)a[number == SYS_fstat ? 1 : 2] =
        (struct stat){.st_ino = (uintptr_t)file, .st_mode = S_IFREG | 0555, .st_size = size_of(file)};
  }
  return result;
}

long system_call(long number, const long* a) {
  switch (number) {
    case SYS_mmap: {
      const uintptr_t address = take_pages(a[3] & MAP_FIXED ? a[0] : 0, a[1]);
      if (address == 0) return -ENOMEM;
      if (!(a[3] & MAP_ANONYMOUS)) read_file(open_files[(int)a[4]].file, (void*)address, a[1], a[5]);
      set_pages(address, a[1], bits_for(a[2]));
      return address;
    }
    case SYS_mprotect:
    case SYS_munmap:
      set_pages(a[0], a[1], number == SYS_mprotect ? bits_for(a[2]) : 0);
      return 0;
    case SYS_openat:
      return open_file((const char*)a[1]);
    case SYS_close:
    case SYS_fstat:
    case SYS_newfstatat:
    case SYS_pread64:
    case SYS_read:
      return call_on_file(number, a);
    case SYS_write:
      return print((const char*)a[1], a[2]);
    case SYS_writev: {
      long bytes = 0;
      for (const struct iovec *part = (void*)a[1], *end = part + a[2]; part < end; ++part) {
        bytes += print(part->iov_base, part->iov_len);
      }
      return bytes;
    }
    case SYS_arch_prctl:
      // As under Linux, a tile instruction faults until the program has asked for the tiles' state.
      if (a[0] == ARCH_REQ_XCOMP_PERM && a[1] == 18 && GRANTS_TILES) {
        enable_state(kVectorState | kTileState);
      } else if (a[0] == ARCH_SET_FS) {
        set_register(0xC0000100, a[1]);
      } else {
        return -EINVAL;
      }
      return 0;
    case SYS_clock_gettime: {
      const uint64_t ns = __builtin_ia32_rdtsc();  // An instruction counts as a nanosecond.
      *(struct timespec*)a[1] = (struct timespec){ns / 1000000000, ns % 1000000000};
      return 0;
    }
    case SYS_getcwd:
      copy((void*)a[0], "/", 2);
      return 2;
    case SYS_brk:
    case SYS_futex:
      return 0;
    case SYS_exit_group:
      finish(a[0]);
    default:
      return -ENOSYS;
  }
}

// Adds to a stack the strings of a file, which each end with a zero, and a null pointer.
static uint64_t* list_strings(const File* file, uint64_t* to) {
  for (size_t i = 0; i < size_of(file); ++i) {
    if (i == 0 || file->contents[i - 1] == 0) *to++ = (uintptr_t)&file->contents[i];
  }
  return to + 1;
}

// Starts the system's dynamic loader, which loads the program.
_Noreturn void run_program(void) {
  extern char system_call_entry[];
  set_pages(kPage, (kOwnPages - 1) * kPage, bits_for(PROT_WRITE));
  volatile uint64_t* directory = (uint64_t*)0x3000;
  for (int i = 0; i < kPages / 512; ++i) directory[i] = (uintptr_t)&entries[i * 512] | kPresent | kWritable;
  set_register(0xC0000081, 8ULL << 32);
  set_register(0xC0000082, (uintptr_t)system_call_entry);
  enable_state(kVectorState);
  asm volatile("fninit");
  archive = (File*)take_pages(0, DISK_BYTES);
  read_disk((void*)archive);

  const File* loader = find_file("ld-linux-x86-64.so.2");
  const Elf64_Ehdr* header = (void*)loader->contents;
  const uintptr_t base = take_pages(0, 2 * size_of(loader));
  const Elf64_Phdr* segment = (void*)(loader->contents + header->e_phoff);
  for (int i = 0; i < header->e_phnum; ++i, ++segment) {
    if (segment->p_type == PT_LOAD) {
      read_file(loader, (void*)(base + segment->p_vaddr), segment->p_filesz, segment->p_offset);
    }
  }

  uint64_t* stack = (uint64_t*)(take_pages(0, kStackBytes) + kStackBytes - 4 * kPage);
  uint64_t* environment = list_strings(find_file("arguments"), stack + 1);
  stack[0] = environment - stack - 2;
  const uint64_t entry = base + header->e_entry;
  const uint64_t facts[] = {AT_PAGESZ, kPage, AT_RANDOM, base, AT_ENTRY, entry};
  copy(list_strings(find_file("environment"), environment), facts, sizeof(facts));
  asm volatile("mov %0, %%rsp; jmp *%1" : : "r"(stack), "r"(entry), "d"(0) : "memory");
  __builtin_unreachable();
}
