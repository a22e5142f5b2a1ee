// The operators that ONNX Runtime's quantisers write, as the standard ones between dequantising and quantising.
#include <algorithm>
#include <cmath>

#include "ops/contrib/channels_last.hpp"
#include "ops/nn/pool.hpp"
#include "ops/nn/recurrent.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

Value* required(const Composer& make, size_t index) {
  return make.input(index) != nullptr ? make.input(index) : throw invalid_model("input {} is missing", index);
}

// The inputs from `first` on are codes, their scale and their zero point.
Value* dequantized(const Composer& make, size_t first, int64_t axis = 1) {
  return make("DequantizeLinear", {required(make, first), required(make, first + 1), make.input(first + 2)},
              {{"axis", axis}});
}

// Without a zero point, the result has the type of the input `like`.
Value* quantized(const Composer& make, Value* x, size_t scale, size_t like = 0) {
  Value* zero_point = make.input(scale + 1) != nullptr ? make.input(scale + 1) : make.like(required(make, like), 0);
  return make("QuantizeLinear", {x, required(make, scale), zero_point});
}

template <OpName kText, bool kAdds>
struct QLinearBinary : Composite<kText, 2, 8> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {quantized(make, make(kAdds ? "Add" : "Mul", {dequantized(make, 0), dequantized(make, 3)}), 6)};
  }
};

template <OpName kText>
struct QLinearUnary : Composite<kText, 2, 5> {
  virtual Value* apply(const Composer& make, Value* x) const = 0;
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {quantized(make, apply(make, dequantized(make, 0)), 3)};
  }
};

struct QLinearSigmoid : QLinearUnary<"com.microsoft.QLinearSigmoid"> {
  Value* apply(const Composer& make, Value* x) const override { return make("Sigmoid", {x}); }
};

struct QLinearLeakyRelu : QLinearUnary<"com.microsoft.QLinearLeakyRelu"> {
  float alpha = 0.01F;

  void attributes(AttributeVisitor& visit) override { visit("alpha", alpha); }
  Value* apply(const Composer& make, Value* x) const override { return make("LeakyRelu", {x}, {{"alpha", alpha}}); }
};

struct QLinearSoftmax : QLinearUnary<"com.microsoft.QLinearSoftmax"> {
  static constexpr int64_t kFirstOpsetOfOneAxis = 13;
  int64_t axis = -1;
  int64_t opset = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit.required("opset", opset);
  }

  Value* apply(const Composer& make, Value* x) const override {
    if (opset >= kFirstOpsetOfOneAxis || axis == -1) return make("Softmax", {x}, {{"axis", axis}});
    return make.shaped_as(make("Softmax", {make("Flatten", {x}, {{"axis", axis}})}), x);
  }
};

template <OpName kText, class Pooling>
struct QLinearPool : QLinearUnary<kText> {
  Pooling pool;
  bool is_channels_last = false;

  QLinearPool() { pool.kind = PoolKind::kAverage; }

  void attributes(AttributeVisitor& visit) override {
    pool.attributes(visit);
    visit("channels_last", is_channels_last);
  }

  Value* apply(const Composer& make, Value* x) const override {
    if (!is_channels_last) return make.builder().add(pool, {x});
    return channels_last(make, make.builder().add(pool, {channels_first(make, x)}));
  }
};

struct QLinearConcat : Composite<"com.microsoft.QLinearConcat", 4, Traits::kAny> {
  int64_t axis = 0;

  void attributes(AttributeVisitor& visit) override { visit.required("axis", axis); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Values parts;
    for (size_t first = 2; first < inputs.size(); first += 3)
      parts.push_back(quantized(make, dequantized(make, first), 0, first));
    return {make("Concat", parts, {{"axis", axis}})};
  }
};

struct QLinearWhere : Composite<"com.microsoft.QLinearWhere", 9, 9> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {quantized(make, make("Where", {inputs[0], dequantized(make, 1), dequantized(make, 4)}), 7, 1)};
  }
};

// The bias is int32, in the scale of the sums. Without a scale for the result, that is float32.
struct QGemm : Composite<"com.microsoft.QGemm", 5, 9> {
  enum Input : size_t { kA, kAScale, kAZeroPoint, kB, kBScale, kBZeroPoint, kBias, kYScale };
  float alpha = 1;
  int64_t trans_a = 0;
  int64_t trans_b = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("alpha", alpha);
    visit("transA", trans_a);
    visit("transB", trans_b);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* bias = make.cast(make.input(kBias), DType::kFloat32);
    if (bias != nullptr) bias = make("Mul", {bias, make("Mul", {inputs[kAScale], inputs[kBScale]})});
    Value* y = make("Gemm", {dequantized(make, kA), dequantized(make, kB, trans_b != 0 ? 0 : 1), bias},
                    {{"alpha", alpha}, {"beta", alpha}, {"transA", trans_a}, {"transB", trans_b}});
    return {make.input(kYScale) != nullptr ? quantized(make, y, kYScale) : y};
  }
};

// As dynamic quantisation spells it, which the rewrites fuse.
Value* scaled_product(const Composer& make, const Values& codes, Value* a_scale, Value* b_scale, Value* bias) {
  Value* sums = make.cast(make("MatMulInteger", codes), b_scale->dtype());
  return make.plus(make("Mul", {sums, make("Mul", {a_scale, b_scale})}), bias);
}

struct MatMulIntegerToFloat : Composite<"com.microsoft.MatMulIntegerToFloat", 4, 7> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const auto wide = [&](size_t index) { return make.cast(make.input(index), DType::kFloat32); };
    Value* y = scaled_product(make, {inputs[0], inputs[1], make.input(4), make.input(5)}, wide(2), wide(3), wide(6));
    return {make.cast(y, inputs[2]->dtype())};
  }
};

struct DynamicQuantizeMatMul : Composite<"com.microsoft.DynamicQuantizeMatMul", 3, 5> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const Values a = builder.add_multi("DynamicQuantizeLinear", {inputs[0]}, {}, 3);
    return {scaled_product(make, {a[0], inputs[1], a[2], make.input(3)}, a[1], inputs[2], make.input(4))};
  }
};

// Its weights are transposed, and have scales for each direction or for each of its gates' units. They become floats:
// the states are not rounded at each step, as ONNX Runtime would round them.
struct DynamicQuantizeLstm : Composite<"com.microsoft.DynamicQuantizeLSTM", 3, 12, 3> {
  static constexpr size_t kWScale = 8;
  static constexpr size_t kRScale = 10;
  Recurrent lstm;

  void attributes(AttributeVisitor& visit) override { lstm.attributes(visit); }

  static Value* weights(const Composer& make, size_t codes, size_t scale) {
    const auto per_row = [&](size_t index) {
      return make.reshape(make.cast(required(make, index), DType::kFloat32), {0, -1, 1});
    };
    Value* rows = make.cast(make.transpose(make.input(codes, 3), {0, 2, 1}), DType::kFloat32);
    return make("Mul", {make("Sub", {rows, per_row(scale + 1)}), per_row(scale)});
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    Values operands = inputs;
    operands.resize(kWScale);
    operands[Recurrent::kW] = weights(make, Recurrent::kW, kWScale);
    operands[Recurrent::kR] = weights(make, Recurrent::kR, kRScale);
    return builder.add_multi(std::make_shared<Recurrent>(lstm), operands, output_count);
  }
};

// BERT's embedding layer with tables of codes, of which only the rows that are gathered become floats.
struct QEmbedLayerNormalization : Composite<"com.microsoft.QEmbedLayerNormalization", 1, 18, 2> {
  // The inputs from kWords to kBeta have their scales, and then their zero points, after the mask.
  enum Input : size_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask };
  float epsilon = 1e-12F;

  void attributes(AttributeVisitor& visit) override { visit("epsilon", epsilon); }
  void infer(Inference& facts) const override { facts.set_dtype(0, DType::kFloat32); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const auto floats = [&](size_t table, Value* rows) {
      constexpr size_t kTables = kMask - kWords;
      const size_t scale = kMask + 1 + table - kWords;
      Value* codes = rows != nullptr ? make("Gather", {make.input(table, 2), rows}) : make.input(table, 1);
      return make("DequantizeLinear", {codes, required(make, scale), make.input(scale + kTables)});
    };
    Value* ids = make.input(kIds, 2);
    Value* sum = make.plus(floats(kWords, ids), floats(kPositions, make.positions(ids, 1)));
    if (Value* segments = make.input(kSegmentIds, 2)) sum = make.plus(sum, floats(kSegments, segments));
    Value* y =
        make("LayerNormalization", {sum, floats(kGamma, nullptr), floats(kBeta, nullptr)}, {{"epsilon", epsilon}});
    Value* mask = make.input(kMask, 2);
    Value* counts = mask != nullptr ? make("ReduceSum", {mask, make.ints({1})}, {{"keepdims", 0}})
                                    : make("Expand", {make.integer(0), make.extent(ids, 0)});
    return {y, make.cast(counts, DType::kInt32)};
  }
};

// Gather from a table whose scales and zero points serve blocks along one axis. Only what is gathered becomes floats.
struct GatherBlockQuantized : Composite<"com.microsoft.GatherBlockQuantized", 3, 4> {
  enum Input : size_t { kCodes, kIndices, kScales, kZeroPoints };
  int64_t bits = 4;
  int64_t block_size = 128;
  int64_t gather_axis = 0;
  int64_t quantize_axis = 1;

  void attributes(AttributeVisitor& visit) override {
    visit("bits", bits);
    visit("block_size", block_size);
    visit("gather_axis", gather_axis);
    visit("quantize_axis", quantize_axis);
  }

  void infer(Inference& facts) const override { facts.set_dtype(0, facts.dtype(kScales)); }

  // A uint8 may hold several codes of the last axis, low bits first.
  Value* unpacked(const Composer& make, Value* codes) const {
    Value* numbers = make.cast(codes, DType::kFloat32);
    if (codes->dtype() != DType::kUInt8 || bits == 8) return numbers;
    std::vector<float> shifts;
    for (int64_t low = 0; low < 8; low += bits) shifts.push_back(std::ldexp(1.0F, static_cast<int>(-low)));
    Value* factors = make.builder().constant(make_tensor({std::ssize(shifts)}, shifts));
    Value* shifted = make("Floor", {make("Mul", {make.unsqueeze(numbers, {-1}), factors})});
    const double radix = 1 << bits;
    Value* fields = make("Sub", {shifted, make.times(make("Floor", {make.times(shifted, 1 / radix)}), radix)});
    return make.reshape_to(
        fields, {make.extents(codes, 0, -1), make.times(make.extent(codes, -1), 8.0 / static_cast<double>(bits))});
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const DType dtype = inputs[kCodes]->dtype();
    const bool has_floats = is_float(dtype) && bit_width(dtype) <= 8;
    if (!has_floats && dtype != DType::kUInt8 && dtype != DType::kUInt4 && dtype != DType::kInt4)
      throw unsupported("a table of {} is not supported", dtype);
    if (bits != 2 && bits != 4 && bits != 8) throw invalid_model("attribute \"bits\" is {}: expected 2, 4 or 8", bits);
    if (block_size < (has_floats ? 0 : 1)) throw invalid_model("attribute \"block_size\" must be positive");
    const size_t rank = inputs[kCodes]->rank();
    const auto gathered = static_cast<int64_t>(resolve_axis(gather_axis, rank));
    const auto blocked = static_cast<int64_t>(resolve_axis(quantize_axis, rank));
    if (dtype == DType::kUInt8 && (gathered != 0 || (rank == 1 && bits != 8)))
      throw invalid_model("a table of uint8 is gathered along its first axis, and packed along another");
    const auto gather = [&](Value* x) { return make("Gather", {x, inputs[kIndices]}, {{"axis", gathered}}); };
    const auto rows = [&](size_t index) {
      if (gathered == blocked) return inputs[index];
      // The rows of a table of floats may all share their scales.
      const bool is_shared = has_floats && index == kScales && make.input(index, rank)->shape()[gathered].value() == 1;
      if (!is_shared) return gather(inputs[index]);
      return make("Gather", {inputs[index], make.times(inputs[kIndices], 0)}, {{"axis", gathered}});
    };
    // Counted from the side that the gathering leaves as it is.
    const int64_t axis = blocked > gathered ? blocked - static_cast<int64_t>(rank) : blocked;

    Value* codes = unpacked(make, rows(kCodes));
    Value* blocks =
        make("Div", {make.positions(codes, axis), make.integer(block_size != 0 ? block_size : limits::kTensorBytes)});
    const auto spread = [&](Value* x) { return make("Gather", {x, blocks}, {{"axis", axis}}); };
    Value* zero = make.input(kZeroPoints) != nullptr ? spread(unpacked(make, rows(kZeroPoints)))
                                                     : make.like(codes, dtype == DType::kUInt8 ? 1 << (bits - 1) : 0);
    Value* y = make("Mul", {make("Sub", {codes, zero}), spread(make.cast(rows(kScales), DType::kFloat32))});
    return {make.cast(gathered == blocked ? gather(y) : y, inputs[kScales]->dtype())};
  }
};

}  // namespace

void register_microsoft_quantized_ops(OpRegistry& registry) {
  registry.add<QLinearBinary<"com.microsoft.QLinearAdd", true>, QLinearBinary<"com.microsoft.QLinearMul", false>,
               QLinearSigmoid, QLinearLeakyRelu, QLinearSoftmax, QLinearPool<"com.microsoft.QLinearAveragePool", Pool>,
               QLinearPool<"com.microsoft.QLinearGlobalAveragePool", GlobalPool>, QLinearConcat, QLinearWhere, QGemm,
               MatMulIntegerToFloat, DynamicQuantizeMatMul, DynamicQuantizeLstm, QEmbedLayerNormalization,
               GatherBlockQuantized>();
}

}  // namespace fractile
