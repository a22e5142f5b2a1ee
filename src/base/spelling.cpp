#include "base/spelling.hpp"

#include "base/error.hpp"

namespace fractile {

std::string plain_word(std::string_view word) {
  constexpr std::string_view kSpace = " \t\r\n";
  word = word.substr(0, word.find_last_not_of(kSpace) + 1);
  std::string plain(word.substr(word.empty() ? 0 : word.find_first_not_of(kSpace)));
  for (char& c : plain) c = c == '-' ? '_' : c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return plain;
}

std::size_t utf8_length(std::string_view bytes) {
  const auto is_within = [&](std::size_t at, int least, int most) {
    const int byte = at < bytes.size() ? static_cast<unsigned char>(bytes[at]) : -1;
    return byte >= least && byte <= most;
  };
  if (is_within(0, 0, 0x7F)) return 1;
  if (!is_within(0, 0xC2, 0xF4)) return 0;
  const int lead = static_cast<unsigned char>(bytes[0]);
  // These bounds leave out overlong forms, surrogates and what lies past U+10FFFF.
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (!is_within(1, least, most)) return 0;
  const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (std::size_t at = 2; at < length; ++at) {
    if (!is_within(at, 0x80, 0xBF)) return 0;
  }
  return length;
}

std::string as_text(std::string_view name) {
  std::string spelled;
  while (!name.empty()) {
    const std::size_t length = utf8_length(name);
    spelled += length > 0 ? name.substr(0, length) : text("\\x{:02x}", static_cast<unsigned char>(name[0]));
    name.remove_prefix(length > 0 ? length : 1);
  }
  return spelled;
}

void refuse_lfs_pointer(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs.github.com/spec/"))
    throw invalid_model("it is a Git LFS pointer, not the file itself: fetch that with `git lfs pull`");
}

std::string_view text_in(std::string_view bytes) {
  refuse_lfs_pointer(bytes);
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ||
      (bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0'))) {
    throw invalid_model("it is saved as UTF-16: save it as UTF-8");
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace fractile
