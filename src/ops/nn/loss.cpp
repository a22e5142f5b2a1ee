#include "ops/composer.hpp"
#include "ops/operands.hpp"
#include "ops/pieces.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

enum LossInput : size_t { kScores, kLabels, kWeights };

// Scores [N, classes, ...], Labels [N, ...] and optional Weights [classes].
struct NegativeLogLikelihoodLoss : Named<"NegativeLogLikelihoodLoss"> {
  enum class Reduction { kNone, kSum, kMean };
  Reduction reduction = Reduction::kMean;
  std::optional<int64_t> ignore_index;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3}; }
  void attributes(AttributeVisitor& visit) override {
    visit("reduction", reduction, {"none", "sum", "mean"});
    visit("ignore_index", ignore_index);
  }

  void infer(Inference& facts) const override {
    require_float(facts, kScores);
    require_integer(facts, kLabels);
    require_dtype(facts, kWeights, facts.dtype(kScores));
    Dims samples = facts.shape(kScores);
    if (samples.size() < 2) throw invalid_model("the scores have no axis of classes: {}", facts.fact(kScores));
    require_shape(facts, kWeights, {samples[1]});
    samples.erase(samples.begin() + 1);
    require_shape(facts, kLabels, samples);
    facts.set(0, facts.dtype(kScores), reduction == Reduction::kNone ? samples : Dims());
  }

  void reference(Evaluation& tensors) const override {
    with_float_type(tensors.input(kScores).dtype, [&]<class T>(T) { add_losses<T>(tensors); });
  }

  template <class T>
  void add_losses(Evaluation& tensors) const {
    const auto [batch, classes, inner] = AxisSplit(tensors.input(kScores).shape, 1);
    const auto scores = tensors.read<T>(kScores);
    const auto labels = tensors.read<int64_t>(kLabels);
    const auto weights = tensors.read<double>(kWeights);
    const auto y = tensors.write<T>(0);
    double total_loss = 0;
    double total_weight = 0;
    for (int64_t i = 0, sample = 0, place = 0; i < batch * inner; ++i) {
      const int64_t label = labels[i];
      double loss = 0;
      if (label != ignore_index) {
        if (label < 0 || label >= classes)
          throw invalid_argument("label {} is out of range for {} classes", label, classes);
        const double weight = weights.empty() ? 1 : weights[label];
        loss = -weight * scores[(sample * classes + label) * inner + place];
        total_weight += weight;
      }
      total_loss += loss;
      if (reduction == Reduction::kNone) y[i] = static_cast<T>(loss);
      if (++place == inner) {
        place = 0;
        ++sample;
      }
    }
    if (reduction != Reduction::kNone)
      y[0] = static_cast<T>(reduction == Reduction::kSum ? total_loss : total_loss / total_weight);
  }
};

// The second output is the log-probabilities.
struct SoftmaxCrossEntropyLoss : Composite<"SoftmaxCrossEntropyLoss", 2, 3, 2> {
  NegativeLogLikelihoodLoss loss;

  void attributes(AttributeVisitor& visit) override { loss.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const DType dtype = inputs[kScores]->dtype();
    Value* log_probabilities = make("LogSoftmax", {widened(make, inputs[kScores])}, {{"axis", 1}});
    Value* y = builder.add(loss, {log_probabilities, inputs[kLabels], widened(make, make.input(kWeights))});
    return {make.cast(y, dtype), make.cast(log_probabilities, dtype)};
  }
};

}  // namespace

void register_loss_ops(OpRegistry& registry) { registry.add<NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss>(); }

}  // namespace fractile
