#include <random>

#include "ops/builder.hpp"
#include "ops/math/random.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"

namespace fractile {
namespace {

enum DropoutInput : size_t { kData, kRatio, kTrainingMode };

// A Dropout whose training_mode is, or may be, set.
struct RandomDropout : Named<"fractile.RandomDropout", DrawingOp> {
  std::optional<int64_t> seed;

  Traits traits() const override { return {.max_inputs = 3, .max_outputs = 2, .is_random = true}; }
  void attributes(AttributeVisitor& visit) override { visit("seed", seed); }

  void infer(Inference& facts) const override {
    require_float(facts, kData);
    require_float(facts, kRatio);
    require_dtype(facts, kTrainingMode, DType::kBool);
    for (size_t input : {kRatio, kTrainingMode}) require_element_count(facts, input, 1);
    facts.set_dtype(1, DType::kBool);
    facts.set(0, facts.dtype(kData), facts.shape(kData));
    facts.set(1, DType::kBool, facts.shape(kData));
  }

  void reference(Evaluation& tensors) const override {
    const double ratio = tensors.scalar<bool>(kTrainingMode) ? tensors.scalar<double>(kRatio, 0.5) : 0;
    if (!(ratio >= 0 && ratio < 1)) throw invalid_argument("the ratio must lie in [0, 1), but is {}", ratio);
    const auto mask = tensors.write<bool>(1);
    std::mt19937 engine(
        static_cast<std::uint32_t>(seed ? *seed + next_draw() * 0x9E3779B9 : tensors.seed() ^ (tensors.seed() >> 32)));
    size_t next = 0;
    map_elements<double>(tensors.input(kData), tensors.output(0), [&](double x) {
      const bool is_kept = uniform(engine) >= ratio;
      if (!mask.empty()) mask[next++] = is_kept;
      return x * (is_kept ? 1 / (1 - ratio) : 0);
    });
  }

  // The Mersenne Twister's usual 53-bit draw, so a seed's first mask is the one that ONNX's reference evaluator gives.
  static double uniform(std::mt19937& engine) {
    const std::uint64_t high = engine() >> 5;
    const std::uint64_t low = engine() >> 6;
    return static_cast<double>((high << 26) | low) * 0x1p-53;
  }
};

struct Dropout : Named<"Dropout"> {
  RandomDropout training;

  Traits traits() const override { return {.max_inputs = 3, .max_outputs = 2, .kind = Traits::Kind::kComposite}; }
  void attributes(AttributeVisitor& visit) override { training.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    if (inputs.size() > kTrainingMode && !is_false(inputs[kTrainingMode]->fact.constant)) {
      return builder.add_multi(std::make_shared<RandomDropout>(training), inputs, output_count);
    }
    if (output_count == 1) return {inputs[kData]};
    const Tensor kept = make_tensor<int64_t>({1}, {1}, DType::kBool);
    return {inputs[kData], builder.add("ConstantOfShape", {builder.add("Shape", {inputs[kData]})}, {{"value", kept}})};
  }

  static bool is_false(const Tensor& flag) { return flag.size() == 1 && to_vector<int64_t>(flag)[0] == 0; }
};

}  // namespace

void register_dropout_ops(OpRegistry& registry) { registry.add<Dropout, RandomDropout>(); }

}  // namespace fractile
