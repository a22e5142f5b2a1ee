#include "base/io/file_name.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/io/checksum.hpp"
#include "base/spelling.hpp"

namespace fractile {

std::string file_name_for(std::string_view name) {
  constexpr size_t kLongest = 160;  // Leaves room for a prefix and a suffix within 255 bytes.
  std::string encoded;
  for (std::string_view rest = name; !rest.empty();) {
    const size_t length = utf8_length(rest);
    const unsigned char c = rest[0];
    const bool is_special = length == 0 || c < ' ' || c == 0x7F || c == '%' || c == '/' || c == '\\' ||
                            (encoded.empty() && (c == '.' || c == '-'));
    encoded += is_special ? text("%{:02X}", c) : rest.substr(0, length);
    rest.remove_prefix(is_special ? 1 : length);
  }
  if (!encoded.empty() && encoded.size() <= kLongest) return encoded;
  size_t kept = std::min(encoded.size(), kLongest);
  while (kept > 0 && (encoded[kept] & 0xC0) == 0x80) --kept;  // Not inside a UTF-8 character.
  return text("{}%-{:016x}", encoded.substr(0, kept), checksum(name));
}

void make_folder(const std::string& path) {
  std::error_code failure;
  std::filesystem::create_directories(path, failure);
  if (failure) throw Error(ErrorKind::kIo, text("{}: cannot make the folder: {}", path, failure.message()));
}

}  // namespace fractile
