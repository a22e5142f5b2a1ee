#pragma once

#include <variant>

#include "kernels/integer/arithmetic.hpp"
#include "ops/fused/fused.hpp"
#include "ops/quant/quantize.hpp"

// The operators on 8-bit codes that the passes make. A model cannot name them.
namespace fractile {

void register_code_ops(OpRegistry& registry);

// Any function of one int8 or uint8 tensor, to either type.
struct Lookup : Named<"fractile.Lookup"> {
  Tensor table;  // The 256 results, by the bits of the code.

  Traits traits() const override { return {.form = Traits::Form::kElementwise}; }
  void attributes(AttributeVisitor& visit) override { visit.required("table", table); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// CodeArithmetic, with NumPy's broadcasting. B may also be float32, and then stands for itself.
struct CodeBinary : Named<"fractile.CodeBinary"> {
  kernels::CodeArithmetic arithmetic;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .kind = Traits::Kind::kFused}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
};

// The codes of a convolution as A of a CodeBinary, whose B is Addend and has their shape. The inputs before Addend are
// the convolution's. The result of a FusedConv, which has no residual, is first rounded to the codes of A.
struct SummedConv : Named<"fractile.SummedConv"> {
  static constexpr size_t kAddend = QLinearConv::kBias + 1;
  std::variant<FusedConv, QLinearConv> layer;
  CodeBinary sum;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = kAddend + 1, .kind = Traits::Kind::kFused}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override;
};

// Of an activation's encoding that is not carried. It gives nothing for any other.
std::optional<Coding> fixed_coding(const Encoding& encoding);
Value* add_quantize(Builder& builder, Value* x, const Coding& coding);
Value* add_dequantize(Builder& builder, Value* codes, const Coding& coding);

}  // namespace fractile
