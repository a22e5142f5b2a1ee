#include "ops/fused/chain.hpp"

#include <algorithm>
#include <array>

#include "ir/text.hpp"
#include "ops/builder.hpp"
#include "ops/nn/pool.hpp"
#include "ops/rules.hpp"

namespace fractile {

void FusedChain::attributes(AttributeVisitor& visit) {
  std::vector<std::string> spellings;
  spellings.reserve(layers.size());
  for (const FusedConv& layer : layers) spellings.push_back(to_text(attributes_of(layer)));
  visit.required("layers", spellings);
  if (!visit.is_reading()) return;
  for (const std::string& spelling : spellings) set_attributes(layers.emplace_back(), parse_attributes(spelling));
}

void FusedChain::infer(Inference& facts) const {
  Fact x = facts.fact(kX).type();
  if (facts.has(kGate)) require_broadcastable(facts.shape(kGate), facts.shape(kX), "the gate");
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::array<const Fact*, 3> inputs{&x, &facts.fact(filter(i)),
                                            facts.has(bias(i)) ? &facts.fact(bias(i)) : nullptr};
    Fact y{DType::kFloat32};
    Inference layer(facts.node(), std::span(inputs).first(facts.has(bias(i)) ? 3 : 2), {&y, 1});
    layers[i].infer(layer);
    x = std::move(y);
  }
  Dims shape = x.shape ? *x.shape : throw NotKnown();
  facts.set(0, DType::kFloat32, shape);
  std::fill(shape.begin() + 2, shape.end(), 1);
  facts.set(1, DType::kFloat32, std::move(shape));
}

Values FusedChain::decompose(Builder& builder, const Values& inputs, size_t output_count) const {
  const auto input = [&](size_t index) { return index < inputs.size() ? inputs[index] : nullptr; };
  Value* x = input(kGate) != nullptr ? builder.add("Mul", {inputs[kX], inputs[kGate]}) : inputs[kX];
  for (size_t i = 0; i < layers.size(); ++i)
    x = builder.add(layers[i],
                    {x, input(filter(i)), input(bias(i)), i + 1 == layers.size() ? input(kResidual) : nullptr});
  return output_count == 1 ? Values{x} : Values{x, builder.add(GlobalPool(), {x})};
}

double FusedChain::flops(const Evaluation& shapes) const {
  double total = 0;
  Shape x = shapes.input(kX).shape;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Shape& w = shapes.input(filter(i)).shape;
    x = result_of(i, x, w);
    total += 2 * static_cast<double>(x.product()) * static_cast<double>(w.product(1));
  }
  return total;
}

Shape FusedChain::result_of(size_t layer, const Shape& x, const Shape& w) const {
  Shape result{x[0], w[0]};
  for (int64_t extent : std::get<Conv>(layers[layer].convolution).geometry(x, w).output)
    result.push_back(std::max<int64_t>(extent, 0));
  return result;
}

}  // namespace fractile
