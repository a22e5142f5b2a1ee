// ONNX Runtime's product with weights of a few bits.
#include <bit>
#include <cstring>

#include "ops/composer.hpp"
#include "ops/quant/quantize.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// For widths that divide 8.
int code_at(const std::uint8_t* bytes, int64_t index, int64_t bits) {
  return (bytes[index * bits >> 3] >> (index * bits & 7)) & ((1 << bits) - 1);
}

// Scales of weights that were trained in 16 bits often fit those too, and decoding then reads a tenth fewer bytes.
DType narrowest_exact_type(const Value& scales) {
  if (!scales.fact.constant || scales.dtype() != DType::kFloat32) return scales.dtype();
  const TensorView all = view_of(scales.fact.constant);
  bool fits_bfloat16 = true;
  bool fits_float16 = true;
  for (size_t at = 0, end = all.size_bytes(); at < end && (fits_bfloat16 || fits_float16); at += sizeof(float)) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, all.bytes() + at, sizeof bits);
    const int exponent = static_cast<int>(bits >> 23 & 0xFF) - 127;
    fits_bfloat16 &= (bits & 0xFFFF) == 0;
    fits_float16 &= bits << 1 == 0 || ((bits & 0x1FFF) == 0 && exponent >= -14 && exponent <= 15);
  }
  return fits_bfloat16 ? DType::kBFloat16 : fits_float16 ? DType::kFloat16 : DType::kFloat32;
}

struct MatMulNBits : Composite<"com.microsoft.MatMulNBits", 3, 6> {
  enum Input : size_t { kA, kB, kScales, kZeroPoints, kGroups, kBias };
  DequantizeNBits weights;
  int64_t weight_prepacked = 0;

  void attributes(AttributeVisitor& visit) override {
    weights.attributes(visit);
    visit("weight_prepacked", weight_prepacked);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    if (weight_prepacked != 0) throw unsupported("weights that were packed for an accelerator are not supported");
    const Composer make(builder, inputs);
    Value* scales = inputs[kScales];
    Value* zero_points = make.input(kZeroPoints);
    DequantizeNBits dequantize = weights;
    dequantize.output_dtype = scales->dtype();
    if (zero_points == nullptr || zero_points->dtype() == DType::kUInt8)
      scales = make.cast(scales, narrowest_exact_type(*scales));
    Value* b = builder.add(dequantize, {inputs[kB], scales, zero_points, make.input(kGroups)});
    return {make.plus(make("MatMul", {inputs[kA], make.swap_last_axes(b)}), make.input(kBias, 1))};
  }
};

}  // namespace

void DequantizeNBits::attributes(AttributeVisitor& visit) {
  visit.required("N", n);
  visit.required("K", k);
  visit("bits", bits);
  visit.required("block_size", block_size);
  visit("accuracy_level", accuracy_level);
  visit("output_dtype", output_dtype);
}

void DequantizeNBits::infer(Inference& facts) const {
  if (bits != 2 && bits != 4 && bits != 8) throw unsupported("codes of {} bits are not supported", bits);
  if (block_size < 8 || !std::has_single_bit(static_cast<std::uint64_t>(block_size))) {
    throw invalid_model("attribute \"block_size\" must be a power of two from 8, but is {}", block_size);
  }
  checked_bytes({std::min(n, k)}, 1);
  checked_bytes({std::max(n, k)}, 1);
  const bool is_packed = facts.has(kZeroPoints) && facts.dtype(kZeroPoints) == DType::kUInt8;
  const DType dtype = output_dtype != DType::kUndefined ? output_dtype : facts.dtype(kScales);
  if (!is_float(facts.dtype(kScales)) || !is_float(dtype))
    throw invalid_model("the scales must be floats, but are {}", facts.fact(kScales));
  // By name, since a MatMulNBits numbers its inputs otherwise.
  const auto require = [&](size_t input, std::string_view what, DType type, const Dim& count) {
    if (facts.has(input) && (facts.dtype(input) != type || differ(product(facts.shape(input)), count))) {
      throw invalid_model("{} must be {} elements of {}, but are {}", what, count, type, facts.fact(input));
    }
  };
  facts.set(0, dtype, {n, k});
  require(kCodes, "the weights", DType::kUInt8, Dim(n) * blocks() * (block_size / 8) * bits);
  require(kScales, "the scales", facts.dtype(kScales), Dim(n) * blocks());
  require(kZeroPoints, "the zero points", is_packed ? DType::kUInt8 : facts.dtype(kScales),
          Dim(n) * (is_packed ? ceil_div(blocks() * bits, 8) : blocks()));
  const bool is_padded = facts.has(kGroups) && differ(product(facts.shape(kGroups)), k);
  require(kGroups, "the group indices", DType::kInt32, is_padded ? blocks() * block_size : k);
}

void DequantizeNBits::reference(Evaluation& tensors) const {
  const TensorView& y = tensors.output(0);
  if (y.size() == 0) return;
  const auto groups = tensors.read<std::int32_t>(kGroups);
  for (const std::int32_t group : groups) {
    if (group < 0 || group >= blocks()) throw invalid_argument("block {} is out of range for {}", group, blocks());
  }
  const bool is_packed = tensors.has(kZeroPoints) && tensors.input(kZeroPoints).dtype == DType::kUInt8;
  const auto packed_zero_points = is_packed ? tensors.read<std::uint8_t>(kZeroPoints).data() : nullptr;
  const auto float_zero_points = is_packed ? std::span<const float>() : tensors.read<float>(kZeroPoints);
  const auto zero_points = tensors.scratch<float>(blocks());
  const auto row_values = tensors.scratch<float>(k);
  const float* scales = tensors.read<float>(kScales).data();
  const std::uint8_t* codes = tensors.read<std::uint8_t>(kCodes).data();
  const int block_shift = std::countr_zero(static_cast<std::uint64_t>(block_size));
  for (int64_t row = 0; row < n; ++row, scales += blocks(), codes += blocks() * (block_size / 8) * bits) {
    for (int64_t block = 0; block < std::ssize(zero_points); ++block) {
      const int code =
          is_packed ? code_at(packed_zero_points + row * ceil_div(blocks() * bits, 8), block, bits) : 1 << (bits - 1);
      zero_points[block] =
          float_zero_points.empty() ? static_cast<float>(code) : float_zero_points[row * blocks() + block];
    }
    for (int64_t i = 0; i < k; ++i) {
      const int64_t block = groups.empty() ? i >> block_shift : groups[i];
      row_values[i] = (static_cast<float>(code_at(codes, i, bits)) - zero_points[block]) * scales[block];
    }
    convert(DType::kFloat32, row_values.data(), y.dtype, y.bytes() + row * k * size_of(y.dtype), k);
  }
}

Encoding DequantizeNBits::encoding(const Node& node) const {
  if (!node.output()->fact.is_constant() || node.input(kGroups) != nullptr || block_size > 1 << 30) return {};
  const Value* zero_points = node.input(kZeroPoints);
  const DType scales = node.input(kScales)->dtype();
  if (scales != DType::kFloat32 && bit_width(scales) != 16) return {};
  Encoding encoding{Encoding::Scheme::kBlocks, bits == 8 ? DType::kUInt8 : DType::kUInt4, 1,
                    static_cast<int>(block_size)};
  if (zero_points != nullptr)
    encoding.offsets =
        zero_points->dtype() == DType::kUInt8 ? Encoding::Offsets::kZeroPoints : Encoding::Offsets::kFloats;
  encoding.scales = scales;
  encoding.meets_int8 = accuracy_level == 4 && encoding.can_meet_int8();
  return encoding;
}

EncodedWeight DequantizeNBits::parts(const Encoding& encoding, std::span<const Tensor> inputs) const {
  EncodedWeight weight{reshaped(inputs[kCodes], {n, blocks(), block_size * bits / 8}),
                       reshaped(inputs[kScales], {n, blocks()})};
  const auto bytes = [&](size_t input) { return static_cast<const std::uint8_t*>(inputs[input].data()); };
  if (bits == 2) {
    const int shift = encoding.offsets == Encoding::Offsets::kMiddle ? 8 - 2 : 0;  // From one middle code to the other.
    weight.elements =
        pack_codes(encoding, n, k, [&, codes = bytes(kCodes), length = blocks() * block_size](int64_t row, int64_t i) {
          return code_at(codes, row * length + i, bits) + shift;
        });
  }
  if (encoding.offsets == Encoding::Offsets::kZeroPoints) {
    std::vector<std::uint8_t> zero_points(n * blocks());
    for (int64_t i = 0; i < n * blocks(); ++i)
      zero_points[i] = code_at(bytes(kZeroPoints) + i / blocks() * ceil_div(blocks() * bits, 8), i % blocks(), bits);
    weight.offsets = make_tensor({n, blocks()}, zero_points);
  } else if (encoding.offsets == Encoding::Offsets::kFloats) {
    std::vector<float> offsets = to_vector<float>(inputs[kZeroPoints]);
    std::ranges::transform(offsets, to_vector<float>(weight.scales), offsets.begin(),
                           [](float zero, float scale) { return -zero * scale; });
    weight.offsets = make_tensor({n, blocks()}, offsets);
  }
  return weight;
}

void register_matmul_nbits_ops(OpRegistry& registry) { registry.add<MatMulNBits, DequantizeNBits>(); }

}  // namespace fractile
