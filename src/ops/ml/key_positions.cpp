#include "ops/ml/key_positions.hpp"

#include <bit>
#include <cmath>

namespace fractile {
namespace {

// Calls visit(index, key) for each element. `room` has space for as many numbers.
template <class Visit>
void for_each_key(const TensorView& elements, DType dtype, std::span<int64_t> room, Visit visit) {
  if (dtype == DType::kString) {
    const std::span<const StringRef> strings = strings_in(elements);
    for (size_t i = 0; i < strings.size(); ++i) visit(i, strings[i]);
    return;
  }
  convert(elements.dtype, elements.data, dtype, room.data(), elements.size());
  for (size_t i = 0; i < room.size(); ++i) {
    int64_t bits = room[i];
    if (dtype == DType::kFloat64) {
      const auto value = std::bit_cast<double>(bits);
      bits = std::isnan(value) ? -1 : value == 0 ? 0 : bits;
    }
    visit(i, key_of_bytes(bits));
  }
}

}  // namespace

KeyPositions::KeyPositions(const Tensor& keys)
    : dtype_(keys.dtype() == DType::kString ? DType::kString
             : is_float(keys.dtype())       ? DType::kFloat64
                                            : DType::kInt64) {
  std::vector<int64_t> room(keys.size());
  for_each_key(view_of(keys), dtype_, room,
               [&](size_t i, std::string_view key) { table_[key] = static_cast<int64_t>(i); });
}

std::span<const int64_t> KeyPositions::find(const TensorView& elements, Evaluation& tensors) const {
  const auto positions = tensors.scratch<int64_t>(elements.size());
  for_each_key(elements, dtype_, positions, [&](size_t i, std::string_view key) { positions[i] = table_.find(key); });
  return positions;
}

void KeyPositions::require_comparable(DType dtype) const {
  if ((dtype == DType::kString) != (dtype_ == DType::kString))
    throw invalid_model("it looks up {} among {}", dtype, dtype_ == DType::kString ? "strings" : "numbers");
}

}  // namespace fractile
