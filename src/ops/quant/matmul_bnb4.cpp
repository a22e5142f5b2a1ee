// ONNX Runtime's product with the 4-bit weights of bitsandbytes.
#include <array>

#include "ops/composer.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// What each code stands for, as a share of its block's greatest magnitude. No Encoding holds either set exactly:
// NF4's levels are quantiles of a normal distribution, and FP4's span 385 steps, which is more than 8 bits count.
using Levels = std::array<float, 16>;
constexpr Levels kFp4{0.0F,  1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  1.0F / 2,  1.0F / 6,  1.0F / 4,
                      -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -1.0F / 2, -1.0F / 6, -1.0F / 4};
constexpr Levels kNf4{-1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.184773430F,
                      -0.091050036F, 0.0F,          0.079580300F,  0.160930201F,  0.246112302F,  0.337915242F,
                      0.440709829F,  0.562617004F,  0.722956836F,  1.0F};

// The [n, k] weights. Blocks run on from row to row, and each byte has its first code in the high bits.
struct DequantizeBnb4 : Named<"fractile.DequantizeBnb4"> {
  enum Input : size_t { kCodes, kScales };
  int64_t n = 0;
  int64_t k = 0;
  int64_t block_size = 0;
  int64_t quant_type = 0;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2}; }

  void attributes(AttributeVisitor& visit) override {
    visit.required("N", n);
    visit.required("K", k);
    visit.required("block_size", block_size);
    visit.required("quant_type", quant_type);
  }

  void infer(Inference& facts) const override {
    if (quant_type != 0 && quant_type != 1)
      throw invalid_model("attribute \"quant_type\" must be 0 for FP4 or 1 for NF4, but is {}", quant_type);
    if (block_size < 1) throw invalid_model("attribute \"block_size\" must be positive, but is {}", block_size);
    const auto count = static_cast<int64_t>(checked_bytes({n, k}, 1));
    require_dtype(facts, kCodes, DType::kUInt8);
    require_float(facts, kScales);
    facts.set(0, facts.dtype(kScales), {n, k});
    require_element_count(facts, kCodes, ceil_div(count, 2));
    require_element_count(facts, kScales, count == 0 ? 0 : (count - 1) / block_size + 1);
  }

  void reference(Evaluation& tensors) const override {
    const Levels& levels = quant_type == 0 ? kFp4 : kNf4;
    const auto codes = tensors.read<std::uint8_t>(kCodes);
    const auto scales = tensors.read<float>(kScales);
    const auto y = tensors.write<float>(0);
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = levels[codes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15] * scales[i / block_size];
  }
};

struct MatMulBnb4 : Composite<"com.microsoft.MatMulBnb4", 3, 3> {
  DequantizeBnb4 weights;
  bool transposed_b = true;

  void attributes(AttributeVisitor& visit) override {
    weights.attributes(visit);
    visit("transB", transposed_b);
    visit.ignore("training_mode");
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* b = builder.add(weights, {inputs[1], inputs[2]});
    return {make("MatMul", {inputs[0], transposed_b ? make.swap_last_axes(b) : b})};
  }
};

}  // namespace

void register_matmul_bnb4_ops(OpRegistry& registry) { registry.add<MatMulBnb4, DequantizeBnb4>(); }

}  // namespace fractile
