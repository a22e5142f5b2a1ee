#include "base/encoding.hpp"

#include <cstring>

#include "base/text.hpp"

namespace fractile {

std::string to_string(const Encoding& e) {
  using enum Encoding::Scheme;
  if (e.scheme == kBlocks)
    return text("{}{}-bit blocks of {}, {} scales", e.is_rotated ? "rotated " : "", bit_width(e.codes), e.block,
                short_name(e.scales));
  if (e.scheme == kRotated) return e.has_short_sums ? "rotated, with short sums" : "rotated";
  if (e.scheme != kLinear) return "";
  if (e.axis != Encoding::kWholeTensor) return text("scaled along axis {}", e.axis);
  return e.is_carried ? "scaled" : text("less {}, times {}", e.zero_point, e.scale);
}

Coding coding_of(const Encoding& encoding, const void* codes, int64_t count) {
  Coding coding{encoding.scale, encoding.zero_point, encoding.codes == DType::kInt8};
  if (encoding.is_carried) std::memcpy(&coding, static_cast<const std::byte*>(codes) + count, sizeof coding);
  return coding;
}

}  // namespace fractile
