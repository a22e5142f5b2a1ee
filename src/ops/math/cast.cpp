#include "kernels/copy/cast.hpp"

#include <algorithm>
#include <cmath>

#include "ops/builder.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/registry.hpp"
#include "ops/runs.hpp"
#include "ops/tensor/shape_arithmetic.hpp"

namespace fractile {
namespace {

// The power of two that float8e8m0 holds for `value`, or NaN.
double round_to_exponent(double value, Cast::RoundMode mode, bool saturate) {
  constexpr double kLeast = 0x1p-127;
  constexpr double kGreatest = 0x1p127;
  const double magnitude = std::abs(value);
  if (std::isnan(value) || (!saturate && (magnitude < kLeast || magnitude > kGreatest))) return std::nan("");
  int exponent = 0;
  const double fraction = std::frexp(std::clamp(magnitude, kLeast, kGreatest), &exponent);  // In [0.5, 1).
  const bool rounds_up =
      mode == Cast::RoundMode::kUp ? fraction > 0.5 : mode == Cast::RoundMode::kNearest && fraction >= 0.75;
  return std::ldexp(rounds_up ? 1 : 0.5, exponent);
}

void visit_rounding(AttributeVisitor& visit, Cast& cast) {
  visit("saturate", cast.saturate);
  visit("round_mode", cast.round_mode, {"up", "down", "nearest"});
}

void require_target(DType to) {
  if (to == DType::kUndefined) throw invalid_model("attribute \"to\" names no element type");
}

struct CastLike : Named<"CastLike"> {
  Cast cast;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .kind = Traits::Kind::kComposite}; }
  void attributes(AttributeVisitor& visit) override { visit_rounding(visit, cast); }
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    Cast op = cast;
    op.to = inputs[1]->dtype();
    return {builder.add(op, {inputs[0]})};
  }
};

struct BitCast : Named<"BitCast"> {
  DType to = DType::kUndefined;

  Traits traits() const override { return {.zero_sign_inputs = 0b1}; }
  void attributes(AttributeVisitor& visit) override { visit.required("to", to); }
  void infer(Inference& facts) const override {
    require_target(to);
    if (bit_width(to) != bit_width(facts.dtype(0))) {
      throw invalid_model("{} and {} differ in their number of bits", facts.dtype(0), to);
    }
    facts.set_dtype(0, to);
    facts.set(0, to, facts.shape(0));
  }
  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    // Other operators count on a bool being 0 or 1.
    const DType from = to == DType::kBool ? DType::kUInt8 : to;
    convert(from, x.data, to, tensors.output(0).data, x.size());
  }
};

}  // namespace

void Cast::attributes(AttributeVisitor& visit) {
  visit.required("to", to);
  visit_rounding(visit, *this);
}

void Cast::infer(Inference& facts) const {
  require_target(to);
  facts.set_dtype(0, to);
  facts.set(0, to, facts.shape(0));
  follow_cast(facts, to);
}

void Cast::reference(Evaluation& tensors) const {
  const TensorView& x = tensors.input(0);
  const TensorView& y = tensors.output(0);
  if (to == DType::kFloat8E8M0) {
    return map_elements<double>(x, y, [&](double value) { return round_to_exponent(value, round_mode, saturate); });
  }
  const Overflow overflow = saturate && bit_width(to) == 8 ? Overflow::kSaturate : Overflow::kInfinity;
  kernels::ElementCast(x.dtype, to, overflow).run(x.bytes(), y.bytes(), x.size());
}

void register_cast_ops(OpRegistry& registry) { registry.add<Cast, CastLike, BitCast>(); }

}  // namespace fractile
