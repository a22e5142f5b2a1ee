// DequantizePacked: the block formats of GGUF files.
#include <algorithm>
#include <cmath>

#include "ops/quant/quantize.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

struct Block {
  const std::uint8_t* bytes;

  float number(DType dtype, int offset) const {
    float value = 0;
    convert(dtype, bytes + offset, DType::kFloat32, &value, 1);
    return value;
  }
  float half(int offset) const { return number(DType::kFloat16, offset); }
  int signed_byte(int offset) const { return static_cast<std::int8_t>(bytes[offset]); }

  // Field i of an array that is stored in stripes of `stripe_bytes`: a stripe's lowest `bits` of each byte come
  // first, then the next higher ones, and so on.
  int field(int offset, int bits, int stripe_bytes, int i) const {
    const int plane = i / stripe_bytes;
    const int planes = 8 / bits;
    return bytes[offset + plane / planes * stripe_bytes + i % stripe_bytes] >> plane % planes * bits &
           ((1 << bits) - 1);
  }
  int nibble(int offset, int i) const { return field(offset, 4, 16, i); }
};

// An element is scale * code + offset.
struct Term {
  float scale;
  int code;
  float offset = 0;
};

float times(float scale, int code) { return scale * static_cast<float>(code); }

int five_bits(Block b, int offset, int i) { return b.field(offset, 1, 1, i) << 4 | b.nibble(offset + 4, i); }

int nonlinear_level(int code) {
  constexpr std::int8_t kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return kLevels[code];
}

// Twice the value of a float4e2m1.
int doubled_float4(int code) {
  const int magnitude = (code & 7) < 2 ? code & 1 : (2 + (code & 1)) << ((code & 7) / 2 - 1);
  return code >= 8 ? -magnitude : magnitude;
}

// Q4_K and Q5_K hold eight 6-bit scales (`kind` 0) and as many minima (`kind` 1) in twelve bytes.
int six_bits(Block b, int kind, int group) {
  const int shared = b.bytes[4 + 4 * kind + group % 4];
  return group < 4 ? shared & 63 : (b.bytes[8 + group] >> 4 * kind & 15) | shared >> 6 << 4;
}

Term with_six_bit_scales(Block b, int i, int code) {
  return {times(b.half(0), six_bits(b, 0, i / 32)), code, -times(b.half(2), six_bits(b, 1, i / 32))};
}

Term q2_k(Block b, int i) {
  const int scales = b.bytes[i / 16];
  return {times(b.half(80), scales & 15), b.field(16, 2, 32, i), -times(b.half(82), scales >> 4)};
}

Term q3_k(Block b, int i) {
  const int scale = (b.field(96, 4, 8, i / 16) | b.field(104, 2, 4, i / 16) << 4) - 32;
  return {times(b.half(108), scale), (b.field(32, 2, 32, i) | b.field(0, 1, 32, i) << 2) - 4};
}

Term q6_k(Block b, int i) {
  const int code = (b.field(0, 4, 64, i) | b.field(128, 2, 32, i) << 4) - 32;
  return {times(b.half(208), b.signed_byte(192 + i / 16)), code};
}

Term iq4_xs(Block b, int i) {
  const int scale = (b.field(4, 4, 1, i / 32) | b.field(2, 2, 1, i / 32) << 4) - 32;
  return {times(b.half(0), scale), nonlinear_level(b.nibble(8, i))};
}

// A byte is a fraction of 256 whose base-3 digits are the codes. The stripes have 32, 16 and 4 bytes.
Term tq1_0(Block b, int i) {
  const int first_byte = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int stripe_bytes = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int within = i - 5 * first_byte;
  int fraction = b.bytes[first_byte + within % stripe_bytes];
  for (int digit = 0; digit < within / stripe_bytes; ++digit) fraction = fraction * 3 % 256;
  return {b.half(52), fraction * 3 / 256 - 1};
}

// Each scale is a float8e4m3fn whose sign is ignored, but for the pattern of NaN, which stands for zero.
Term nvfp4(Block b, int i) {
  const int code = b.bytes[i / 16];
  const int exponent = code >> 3 & 15;
  const int mantissa = code == 127 ? 0 : (code & 7) + (exponent > 0 ? 8 : 0);
  return {std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 11), doubled_float4(b.field(4, 4, 8, i))};
}

struct Format {
  std::string_view name;
  int elements;
  int bytes;
  int bits;  // 4 or 8, to hold a code. It is signed unless there are offsets.
  int run;   // The elements that share a scale, up to 32.
  Encoding::Offsets offsets;
  Term (*element)(Block, int);
};

using enum Encoding::Offsets;

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18, 4, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(0), 2 * b.field(2, 1, 1, i) - 1};
     }},
    {"gguf:q2_0", 64, 18, 4, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(0), b.field(2, 2, 1, i) - 1};
     }},
    {"gguf:q4_0", 32, 18, 4, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(0), b.nibble(2, i) - 8};
     }},
    {"gguf:q4_1", 32, 20, 4, 32, kFloats,
     [](Block b, int i) {
       return Term{b.half(0), b.nibble(4, i), b.half(2)};
     }},
    {"gguf:q5_0", 32, 22, 8, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(0), five_bits(b, 2, i) - 16};
     }},
    {"gguf:q5_1", 32, 24, 8, 32, kFloats,
     [](Block b, int i) {
       return Term{b.half(0), five_bits(b, 4, i), b.half(2)};
     }},
    {"gguf:q8_0", 32, 34, 8, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(0), b.signed_byte(2 + i)};
     }},
    {"gguf:q8_1", 32, 36, 8, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(0), b.signed_byte(4 + i)};
     }},
    {"gguf:q2_k", 256, 84, 4, 16, kFloats, q2_k},
    {"gguf:q3_k", 256, 110, 4, 16, kMiddle, q3_k},
    {"gguf:q4_k", 256, 144, 4, 32, kFloats,
     [](Block b, int i) { return with_six_bit_scales(b, i, b.field(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176, 8, 32, kFloats,
     [](Block b, int i) { return with_six_bit_scales(b, i, b.field(48, 4, 32, i) | b.field(16, 1, 32, i) << 4); }},
    {"gguf:q6_k", 256, 210, 8, 16, kMiddle, q6_k},
    {"gguf:q8_k", 256, 292, 8, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.number(DType::kFloat32, 0), b.signed_byte(4 + i)};
     }},
    {"gguf:iq4_nl", 32, 18, 8, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(0), nonlinear_level(b.nibble(2, i))};
     }},
    {"gguf:iq4_xs", 256, 136, 8, 32, kMiddle, iq4_xs},
    {"gguf:tq1_0", 256, 54, 4, 32, kMiddle, tq1_0},
    {"gguf:tq2_0", 256, 66, 4, 32, kMiddle,
     [](Block b, int i) {
       return Term{b.half(64), b.field(0, 2, 32, i) - 1};
     }},
    {"gguf:mxfp4", 32, 17, 8, 32, kMiddle,
     [](Block b, int i) {
       return Term{std::ldexp(1.0F, b.bytes[0] - 128), doubled_float4(b.nibble(1, i))};
     }},
    {"gguf:nvfp4", 64, 36, 8, 16, kMiddle, nvfp4},
};

struct DequantizePacked : Named<"DequantizePacked", Dequantizer> {
  std::string format;
  std::vector<int64_t> shape;
  DType output_dtype = DType::kFloat32;

  void attributes(AttributeVisitor& visit) override {
    visit.required("format", format);
    visit.required("shape", shape);
    visit("output_dtype", output_dtype);
  }

  const Format& block_format() const {
    const Format* found = std::ranges::find(kFormats, format, &Format::name);
    if (found == std::end(kFormats)) throw unsupported("format \"{}\" is not supported", format);
    return *found;
  }

  void infer(Inference& facts) const override {
    const Format& block = block_format();
    require_dtype(facts, 0, DType::kUInt8);
    if (!is_float(output_dtype)) throw invalid_model("it cannot dequantise to {}", output_dtype);
    checked_bytes(shape, size_of(output_dtype));
    if (shape.empty() || shape.back() % block.elements != 0) {
      throw invalid_model("the rows of {} are not whole blocks of {} elements", Shape(shape), block.elements);
    }
    require_shape(facts, 0, {Shape(shape).product() / block.elements * block.bytes});
    facts.set(0, output_dtype, to_dims(shape));
  }

  void reference(Evaluation& tensors) const override {
    const Format& block = block_format();
    const auto bytes = tensors.read<std::uint8_t>(0);
    float* y = tensors.write<float>(0).data();
    for (size_t first = 0; first < bytes.size(); first += block.bytes) {
      for (int i = 0; i < block.elements; ++i) {
        const Term term = block.element({&bytes[first]}, i);
        *y++ = times(term.scale, term.code) + term.offset;
      }
    }
  }

  Encoding encoding(const Node& node) const override {
    const Format& block = block_format();
    if (!node.output()->fact.is_constant() || shape.size() != 2) return {};
    return {Encoding::Scheme::kBlocks, block.bits == 4 ? DType::kUInt4 : DType::kUInt8, 1, block.run, block.offsets};
  }

  EncodedWeight parts(const Encoding& encoding, std::span<const Tensor> inputs) const override {
    const Format& block = block_format();
    const auto* bytes = static_cast<const std::uint8_t*>(inputs[0].data());
    const bool has_offsets = block.offsets == kFloats;
    std::vector<float> scales;
    std::vector<float> offsets;
    const Tensor codes = pack_codes(encoding, shape[0], shape[1], [&](int64_t row, int64_t i) {
      const Term term =
          block.element({bytes + (row * shape[1] + i) / block.elements * block.bytes}, i % block.elements);
      if (i % block.run == 0) scales.push_back(term.scale), offsets.push_back(term.offset);
      return term.code + (has_offsets ? 0 : 1 << (block.bits - 1));
    });
    const Shape runs{shape[0], shape[1] / block.run};
    return {codes, make_tensor(runs, scales), has_offsets ? make_tensor(runs, offsets) : Tensor()};
  }
};

}  // namespace

void register_gguf_ops(OpRegistry& registry) { registry.add<DequantizePacked>(); }

}  // namespace fractile
