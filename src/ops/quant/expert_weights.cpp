#include "ops/quant/expert_weights.hpp"

#include <bit>

#include "ops/quant/quantize.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// The codes and zero points of a DequantizeExperts, by row of its result.
class Codes {
 public:
  Codes(int64_t bits, const TensorView& codes, const Shape& scales, const void* zero_points)
      : rows(scales[0] * scales[1]),
        k(codes.size() / rows * 8 / bits),
        blocks(scales.product(2)),
        bits_(bits),
        codes_(static_cast<const std::uint8_t*>(codes.data)),
        zero_points_(static_cast<const std::uint8_t*>(zero_points)),
        zero_points_per_line_(scales.back()) {}

  int code(int64_t row, int64_t i) const { return read(codes_, row * k + i); }
  int64_t block_of(int64_t row, int64_t i) const { return row * blocks + i / (k / blocks); }
  int zero_point(int64_t block) const {
    if (zero_points_ == nullptr) return 1 << (bits_ - 1);
    const int64_t line_bytes = ceil_div(zero_points_per_line_ * bits_, 8);
    return read(zero_points_ + block / zero_points_per_line_ * line_bytes, block % zero_points_per_line_);
  }

  int64_t rows;
  int64_t k;
  int64_t blocks;

 private:
  int read(const std::uint8_t* bytes, int64_t index) const {
    const int64_t bit = index * bits_;
    const int window = bytes[bit >> 3] | bytes[(bit + bits_ - 1) >> 3] << 8;  // A 3-bit code may lie in two bytes.
    return window >> (bit & 7) & ((1 << bits_) - 1);
  }

  int64_t bits_;
  const std::uint8_t* codes_;
  const std::uint8_t* zero_points_;
  int64_t zero_points_per_line_;
};

}  // namespace

void DequantizeExperts::infer(Inference& facts) const {
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) throw unsupported("codes of {} bits are not supported", bits);
  facts.set_dtype(0, DType::kFloat32);
  require_dtype(facts, kCodes, DType::kUInt8);
  require_float(facts, kScales);
  require_dtype(facts, kZeroPoints, DType::kUInt8);
  const Dims& scales = facts.shape(kScales);
  const Dim bytes = product(facts.shape(kCodes));
  if (!bytes.is_constant() || !std::ranges::all_of(scales, &Dim::is_constant)) throw NotKnown();
  const Shape grid = concrete(scales);
  const bool is_grid = (grid.size() == 2 || grid.size() == 3) && grid.product() > 0;
  const int64_t rows = is_grid ? grid[0] * grid[1] : 1;
  const int64_t k = checked_mul(bytes.value() / rows, 8) / bits;
  const int64_t blocks = is_grid ? grid.product(2) : 1;
  if (!is_grid || k == 0 || rows * (k * bits / 8) != bytes.value() || k % blocks != 0 ||
      (blocks > 1 && !std::has_single_bit(static_cast<std::uint64_t>(k / blocks)))) {
    throw invalid_model("the scales {} do not fit the {}-bit weights {}", facts.fact(kScales), bits,
                        facts.fact(kCodes));
  }
  Dims zero_points = scales;
  zero_points.back() = ceil_div(grid.back() * bits, 8);
  require_shape(facts, kZeroPoints, zero_points);
  facts.set(0, DType::kFloat32, {rows, k});
}

void DequantizeExperts::reference(Evaluation& tensors) const {
  const Codes codes(bits, tensors.input(kCodes), tensors.input(kScales).shape,
                    tensors.read<std::uint8_t>(kZeroPoints).data());
  const auto scales = tensors.read<float>(kScales);
  float* y = tensors.write<float>(0).data();
  for (int64_t row = 0; row < codes.rows; ++row) {
    for (int64_t i = 0; i < codes.k; ++i) {
      const int64_t block = codes.block_of(row, i);
      *y++ = static_cast<float>(codes.code(row, i) - codes.zero_point(block)) * scales[block];
    }
  }
}

Encoding DequantizeExperts::encoding(const Node& node) const {
  if (!node.output()->fact.is_constant()) return {};
  const int64_t blocks = concrete(node.input(kScales)->shape()).product(2);
  const int64_t length = node.output()->shape()[1].value() / blocks;
  if (blocks > 1 && length < 8) return {};
  // A scale for a whole row is repeated for blocks that need no padding, if there are such.
  const int64_t block = blocks > 1 ? std::min<int64_t>(length, 256) : std::clamp<int64_t>(length & -length, 32, 128);
  Encoding encoding{Encoding::Scheme::kBlocks, bits == 8 ? DType::kUInt8 : DType::kUInt4, 1, static_cast<int>(block),
                    node.input(kZeroPoints) != nullptr ? Encoding::Offsets::kZeroPoints : Encoding::Offsets::kMiddle};
  if (const DType scales = node.input(kScales)->dtype(); bit_width(scales) == 16) encoding.scales = scales;
  encoding.meets_int8 = accuracy_level == 4 && encoding.can_meet_int8();
  return encoding;
}

EncodedWeight DequantizeExperts::parts(const Encoding& encoding, std::span<const Tensor> inputs) const {
  const Tensor& given_zero_points = inputs[kZeroPoints];
  const Codes codes(bits, view_of(inputs[kCodes]), inputs[kScales].shape(), given_zero_points.data());
  const Shape grid{codes.rows, ceil_div(codes.k, encoding.block)};
  const std::vector<float> given_scales = to_vector<float>(inputs[kScales]);
  std::vector<float> scales(grid.product());
  std::vector<std::uint8_t> zero_points(grid.product());
  for (int64_t i = 0; i < grid.product(); ++i) {
    const int64_t block = codes.block_of(i / grid[1], i % grid[1] * encoding.block);
    scales[i] = given_scales[block];
    zero_points[i] = codes.zero_point(block);
  }
  const int held_bits = bit_width(encoding.codes);
  const int shift = given_zero_points ? 0 : (1 << (held_bits - 1)) - (1 << (bits - 1));  // Between the middle codes.
  return {bits == held_bits && codes.k % encoding.block == 0
              ? reshaped(inputs[kCodes], {grid[0], grid[1], encoding.block * bits / 8})
              : pack_codes(encoding, codes.rows, codes.k,
                           [&](int64_t row, int64_t i) { return codes.code(row, i) + shift; }),
          make_tensor(grid, scales, encoding.scales), given_zero_points ? make_tensor(grid, zero_points) : Tensor()};
}

void register_expert_weights_ops(OpRegistry& registry) { registry.add<DequantizeExperts>(); }

}  // namespace fractile
