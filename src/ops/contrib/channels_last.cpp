// Operators on images whose channels are the last axis. Each is its usual form between two Transposes, and the rewrites
// cancel those between neighbours.
#include "ops/contrib/channels_last.hpp"

#include <algorithm>
#include <numeric>

#include "ops/nn/pool.hpp"
#include "ops/quant/quantize.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

Value* rotate_axes(const Composer& make, Value* x, bool to_first) {
  if (x->rank() < 3) return x;
  std::vector<int64_t> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, to_first ? order.end() - 1 : order.begin() + 2, order.end());
  return make.transpose(x, order);
}

struct NhwcMaxPool : Composite<"com.microsoft.NhwcMaxPool", 1, 1> {
  Pool pool;

  void attributes(AttributeVisitor& visit) override { pool.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {channels_last(make, builder.add(pool, {channels_first(make, inputs[0])}))};
  }
};

// Its filter is as the standard operator takes it.
struct NhwcQLinearConv : Composite<"com.microsoft.QLinearConv", 8, 9> {
  QLinearConv conv;
  bool is_channels_last = false;

  void attributes(AttributeVisitor& visit) override {
    conv.attributes(visit);
    visit("channels_last", is_channels_last);
  }
  void infer(Inference& facts) const override { facts.set_dtype(0, facts.dtype(QLinearConv::kYZeroPoint)); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    if (!is_channels_last) return {builder.add(conv, inputs)};
    const Composer make(builder, inputs);
    Values operands = inputs;
    operands[0] = channels_first(make, inputs[0]);
    return {channels_last(make, builder.add(conv, operands))};
  }
};

// Its filter has its input channels last too.
struct NhwcConv : Composite<"com.microsoft.NhwcConv", 2, 3> {
  Conv conv;

  void attributes(AttributeVisitor& visit) override { conv.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const Values operands = {channels_first(make, inputs[0]), channels_first(make, inputs[1]), make.input(2)};
    return {channels_last(make, builder.add(conv, operands))};
  }
};

// The inputs are X, Gamma and Beta. With a skip, that and a bias are added to X first, and the sum is a second output.
template <OpName kText, bool kSkips>
struct GroupNorm : Composite<kText, kSkips ? 4 : 3, kSkips ? 5 : 3, kSkips ? 2 : 1> {
  int64_t groups = 0;
  float epsilon = 1e-5F;
  int64_t activation = 0;  // 1 for SiLU.
  bool is_channels_last = true;

  void attributes(AttributeVisitor& visit) override {
    visit.required("groups", groups);
    visit.required("activation", activation);
    visit("epsilon", epsilon);
    visit("channels_last", is_channels_last);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    if (activation != 0 && activation != 1)
      throw invalid_model("attribute \"activation\" is {}: expected 0 or 1", activation);
    const auto planes = [&](Value* x) { return is_channels_last ? channels_first(make, x) : x; };
    const auto like_input = [&](Value* y) { return is_channels_last ? channels_last(make, y) : y; };
    Value* x = planes(make.input(0, 4));
    Value* sum = x;
    if (Value* skip = make.input(3))
      sum = make.plus(sum, skip->rank() == 2 ? make.unsqueeze(skip, {2, 3}) : planes(skip));
    if (Value* bias = make.input(4, 1)) sum = make.plus(sum, make.unsqueeze(bias, {1, 2}));
    sum = make.shaped_as(sum, x);
    Value* y = make("GroupNormalization", {sum, make.cast(inputs[1], x->dtype()), make.cast(inputs[2], x->dtype())},
                    {{"num_groups", groups}, {"epsilon", epsilon}});
    return {like_input(activation == 1 ? make("Swish", {y}) : y), like_input(sum)};
  }
};

}  // namespace

Value* channels_first(const Composer& make, Value* x) { return x != nullptr ? rotate_axes(make, x, true) : nullptr; }

Value* channels_last(const Composer& make, Value* x) { return rotate_axes(make, x, false); }

void register_channels_last_ops(OpRegistry& registry) {
  registry.add<NhwcMaxPool, NhwcQLinearConv, NhwcConv, GroupNorm<"com.microsoft.GroupNorm", false>,
               GroupNorm<"com.microsoft.SkipGroupNorm", true>>();
}

}  // namespace fractile
