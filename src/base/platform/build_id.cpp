#include "base/platform/build_id.hpp"

#include <link.h>

#include <span>

#include "base/error.hpp"
#include "base/shape.hpp"

// The linker defines it at the ELF header of the object that refers to it.
extern "C" __attribute__((visibility("hidden"))) const ElfW(Ehdr) __ehdr_start;

namespace fractile {

std::string build_id() {
  const auto* image = reinterpret_cast<const unsigned char*>(&__ehdr_start);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(image + __ehdr_start.e_phoff), __ehdr_start.e_phnum);
  for (const ElfW(Phdr) & segment : segments) {
    // Notes lie in the first loaded segment, where offsets in the file and in memory agree.
    for (size_t at = 0; segment.p_type == PT_NOTE && at < segment.p_filesz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(image + segment.p_offset + at);
      const size_t start = at + sizeof(*note) + round_up(note->n_namesz, 4);
      at = start + round_up(note->n_descsz, 4);
      if (note->n_type != NT_GNU_BUILD_ID) continue;
      std::string digits;
      for (unsigned char byte : std::span(image + segment.p_offset + start, 8)) digits += text("{:02x}", byte);
      return digits;
    }
  }
  throw Error(ErrorKind::kRuntime, "the library was linked without --build-id, which plan files need");
}

}  // namespace fractile
