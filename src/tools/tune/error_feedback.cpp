#include "tools/tune/error_feedback.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <thread>

#include "base/spelling.hpp"
#include "kernels/gemm/low_precision/feedback.hpp"
#include "kernels/gemm/low_precision/panels.hpp"
#include "passes/precision/embeddings.hpp"

namespace fractile {
namespace {

using kernels::SecondMoments;

// A weight of int4, and the steps of the main program that read it.
struct Layer {
  const NarrowableWeight* weight;
  std::vector<const Node*> readers;
  std::vector<const Slot*> inputs;  // Of those that are matrix products.
};

std::vector<Layer> find_layers(const Program& program, RoundedModel::Weights weights) {
  std::vector<Layer> layers;
  std::map<const Slot*, size_t> layer_of;
  for (const NarrowableWeight& weight : weights) {
    if (!weight.encoding.is_rotated) continue;
    for (const Slot* slot : weight.slots) layer_of[slot] = layers.size();
    layers.push_back({&weight});
  }
  for_each_step(program.plan, [&](const Plan& plan, const KernelInfo& step) {
    for (const SlotId input : step.inputs) {
      if (input == kAbsent || !layer_of.contains(&plan.slots[input])) continue;
      Layer& layer = layers[layer_of.at(&plan.slots[input])];
      layer.readers.push_back(step.node);
      if (step.signature.name.starts_with("gemm.")) layer.inputs.push_back(&plan.slots[step.inputs[0]]);
    }
  });
  std::erase_if(layers, [](const Layer& layer) { return layer.readers.empty(); });
  return layers;
}

// Adds the input of each of some products to its moments.
class Gatherer final : public Observer {
 public:
  explicit Gatherer(Threads threads) : threads_(threads) {}

  // Layers with the same inputs share their moments.
  bool has_moments_for(const Layer& layer) const { return moments_.contains(layer.inputs); }

  const SecondMoments& watch(const Layer& layer) {
    const auto [entry, is_new] = moments_.try_emplace(layer.inputs, layer.weight->formula.channels);
    for (const Node* reader : layer.readers) {
      if (is_new && reader->has_form(Traits::Form::kProduct)) by_node_[reader->name] = &entry->second;
    }
    return entry->second;
  }

  void before(const KernelInfo& step, const Frame& frame) override {
    if (step.node == nullptr || !step.node->has_form(Traits::Form::kProduct)) return;
    const auto found = by_node_.find(step.node->name);
    if (found == by_node_.end()) return;
    const Tensor rows = frame.read(step.inputs[0]).tensor();
    if (rows.dtype() == DType::kFloat32 && rows.size() > 0 && rows.shape().back() == found->second->channels())
      found->second->add(rows.elements<float>(), threads_);
  }

 private:
  Threads threads_;
  std::map<std::vector<const Slot*>, SecondMoments> moments_;
  std::map<std::string, SecondMoments*> by_node_;
};

RoundedLayer described(const Layer& layer, const std::set<std::string>& nameable) {
  std::vector<std::string> nodes;
  for (const Node* reader : layer.readers) {
    for (const std::string& origin : reader->origins) {
      if (nameable.contains(origin)) nodes.push_back(as_text(origin));
    }
  }
  const WeightFormula& formula = layer.weight->formula;
  const auto bytes = [&](int64_t block, int64_t grain, int64_t codes_per_byte, int64_t scale_bytes) -> size_t {
    const int64_t depth = round_up(formula.channels, grain);
    const int64_t row = depth / codes_per_byte + ceil_div(depth, block) * scale_bytes;
    return std::ssize(formula.multipliers) * formula.taps * row + depth * sizeof(float);
  };
  const int block = formula.encoding.block;
  return {nodes, bytes(block, block, 2, 2), bytes(kernels::kScaleBlock, kernels::kScaleGrain, 1, 4)};
}

}  // namespace

std::vector<RoundedLayer> rounded_layers(const RoundedModel& model, Configuration configuration) {
  std::set<std::string> nameable;  // As opposed to what is fused into them.
  configuration.recipe = {Precision::kInt4};
  configuration.edit_graph = [&, edit = configuration.edit_graph](Graph& graph) {
    if (edit) edit(graph);
    for (std::vector<const Graph*> waiting{&graph}; !waiting.empty();) {
      const Graph& next = *waiting.back();
      waiting.pop_back();
      for (const Node& node : next.nodes()) {
        if (node.has_form(Traits::Form::kProduct) || narrows_table(node)) nameable.insert(node.name);
        for (const std::unique_ptr<Graph>& subgraph : node.subgraphs) waiting.push_back(subgraph.get());
      }
    }
  };
  std::vector<RoundedLayer> result;
  model.visit_weights(configuration, [&](const Programs& programs, RoundedModel::Weights weights) {
    for (const Layer& layer : find_layers(*programs.main, weights)) result.push_back(described(layer, nameable));
  });
  return result;
}

void round_with_feedback(RoundedModel& model, Configuration configuration, FunctionRef<void(Observer&)> run_samples,
                         FunctionRef<void(size_t done, size_t total)> progress, size_t most_bytes) {
  configuration.recipe = {Precision::kInt4};
  model.visit_weights(configuration, [&](const Programs& programs, RoundedModel::Weights weights) {
    std::vector<Layer> layers = find_layers(*programs.main, weights);
    const auto moment_bytes = [](const Layer& layer) {
      return checked_bytes({layer.weight->formula.channels, layer.weight->formula.channels}, sizeof(float));
    };
    // The plan rounds these plainly.
    std::erase_if(layers, [&](const Layer& layer) { return layer.inputs.empty() || moment_bytes(layer) > most_bytes; });

    std::atomic<size_t> done = 0;
    for (std::span<const Layer> left = layers; !left.empty();) {
      Gatherer gatherer(model.threads());
      std::vector<const SecondMoments*> moments;
      size_t bytes = 0, largest = 0;
      for (const Layer& layer : left) {
        if (!gatherer.has_moments_for(layer) && (bytes += moment_bytes(layer)) > most_bytes) break;
        moments.push_back(&gatherer.watch(layer));
        largest = std::max(largest, moment_bytes(layer));
      }
      run_samples(gatherer);
      // Each thread factorises a copy of a layer's moments.
      const Threads threads(static_cast<int>(std::min<size_t>(model.threads().count(), most_bytes / largest)));
      std::vector<EncodedWeight> codes(moments.size());
      run_largest_first(
          threads, codes.size(), [&](size_t i) { return product(left[i].weight->value->shape()).value(); },
          [&, caller = std::this_thread::get_id()](size_t i) {
            codes[i] = encoded_weight(*left[i].weight->value, left[i].weight->encoding, moments[i]);
            const size_t count = ++done;
            if (std::this_thread::get_id() == caller) progress(count, layers.size());
          });
      for (size_t i = 0; i < codes.size(); ++i) model.keep(*left[i].weight, std::move(codes[i]));
      left = left.subspan(codes.size());
    }
  });
}

}  // namespace fractile
