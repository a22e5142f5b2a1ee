#include "ops/ml/key_positions.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fractile {
namespace {

// Equal numbers get equal bits.
void read_bits(const TensorView& elements, DType dtype, std::span<int64_t> bits) {
  convert(elements.dtype, elements.data, dtype, bits.data(), elements.size());
  if (dtype != DType::kFloat64) return;
  for (int64_t& each : bits) {
    const auto value = std::bit_cast<double>(each);
    each = std::isnan(value) ? -1 : std::bit_cast<int64_t>(value + 0.0);  // The sum turns -0 into 0.
  }
}

}  // namespace

size_t KeyPositions::slot_for(int64_t bits) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const auto word = static_cast<std::uint64_t>(bits);
  const size_t count = numbers_.size();
  size_t index = (word ^ word >> 32) * kGoldenRatio >> (64 - std::countr_zero(count));
  while (numbers_[index].bits != bits && numbers_[index].position != KeyTable::kAbsent)
    index = (index + 1) & (count - 1);
  return index;
}

KeyPositions::KeyPositions(const Tensor& keys)
    : dtype_(keys.dtype() == DType::kString ? DType::kString
             : is_float(keys.dtype())       ? DType::kFloat64
                                            : DType::kInt64) {
  if (dtype_ == DType::kString) {
    int64_t position = 0;
    for (const std::string_view key : strings_in(view_of(keys))) strings_[key] = position++;
    return;
  }
  std::vector<int64_t> bits(keys.size());
  read_bits(view_of(keys), dtype_, bits);
  numbers_.resize(std::bit_ceil(4 * bits.size() + 2));  // A collision costs a mispredicted branch.
  for (int64_t i = 0; i < keys.size(); ++i) numbers_[slot_for(bits[i])] = {bits[i], i};
}

std::span<const int64_t> KeyPositions::find(const TensorView& elements, Evaluation& tensors) const {
  const auto positions = tensors.scratch<int64_t>(elements.size());
  if (dtype_ == DType::kString) {
    std::ranges::transform(strings_in(elements), positions.begin(),
                           [&](std::string_view key) { return strings_.find(key); });
  } else {
    read_bits(elements, dtype_, positions);
    for (int64_t& each : positions) each = numbers_[slot_for(each)].position;
  }
  return positions;
}

void KeyPositions::require_comparable(DType dtype) const {
  if ((dtype == DType::kString) != (dtype_ == DType::kString))
    throw invalid_model("it looks up {} among {}", dtype, dtype_ == DType::kString ? "strings" : "numbers");
}

}  // namespace fractile
