#include "tools/wording.hpp"

#include <cmath>

#include "base/spelling.hpp"
#include "base/text.hpp"

namespace fractile {
namespace {

std::string three_digits(double value, std::string_view unit) {
  return text("{:.{}f} {}", value, std::abs(value) >= 100 ? 0 : std::abs(value) >= 10 ? 1 : 2, unit);
}

}  // namespace

std::string duration_text(double seconds) {
  if (std::abs(seconds) >= 1) return three_digits(seconds, "s");
  return std::abs(seconds) >= 1e-3 ? three_digits(seconds * 1e3, "ms") : three_digits(seconds * 1e6, "us");
}

std::string size_text(double bytes) {
  if (bytes >= 0x1p30) return three_digits(bytes / 0x1p30, "GiB");
  return bytes >= 0x1p20 ? three_digits(bytes / 0x1p20, "MiB") : three_digits(bytes / 0x1p10, "KiB");
}

std::string first_few(std::span<const std::string> items) {
  constexpr size_t kShown = 7;
  if (items.size() <= kShown + 1) return items.empty() ? "none" : join(items);
  return text("{} and {} more", join(items.first(kShown)), items.size() - kShown);
}

std::string printable(std::string_view name) {
  std::string shown;
  for (const unsigned char c : as_text(name))
    shown += c < ' ' || c == 0x7F ? text("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  return shown;
}

}  // namespace fractile
