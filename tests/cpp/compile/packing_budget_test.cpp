#include "compile/select/packing_budget.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <vector>

#include "ops/builder.hpp"

namespace fractile {
namespace {

struct Packer : Kernel {
  explicit Packer(size_t bytes) : bytes(bytes) {}
  Task bind(const BindArguments& /*arguments*/) const override { return {}; }
  size_t packed_bytes(size_t /*input*/) const override { return bytes; }
  void pack(size_t /*input*/, const EncodedWeight& /*weights*/, void* /*packed*/) const override {}
  size_t bytes;
};

// Layers whose kernel 0 is chosen. Kernel 1 adds nothing to the weight, and neither does 2, which writes another
// layout.
class Layers {
 public:
  Value* weight(int64_t mebibytes) {
    return graph_.add_input("w", {DType::kFloat32, Dims{1, 4, 16, mebibytes * 4096}});
  }

  void add(Value* weight, int64_t factor, double lean_ns) {
    const Node& node = *Builder(graph_, {"node", {"node"}}).add("Neg", {weight})->producer();
    const auto bytes = static_cast<size_t>(typical_bytes(weight->fact, {DType::kFloat32}));
    std::vector<Signature>& signatures = candidates_.emplace_back(3, plain_signature(node, "layer"));
    for (size_t i = 0; i < signatures.size(); ++i) {
      signatures[i].inputs[0].packing = "packed";
      signatures[i].kernel = std::make_shared<Packer>(i == 0 ? bytes * factor : bytes);
    }
    signatures[1].cost_ns = lean_ns;
    signatures[2].outputs[0].layout = Layout::channels_last();
    decisions_.push_back({&node, &signatures, &chosen_.emplace_back(0)});
  }

  std::vector<size_t> limited() {
    limit_packed_weights(decisions_);
    return {chosen_.begin(), chosen_.end()};
  }

 private:
  Graph graph_;
  std::deque<std::vector<Signature>> candidates_;
  std::deque<size_t> chosen_;
  std::vector<Decision> decisions_;
};

TEST(PackingBudget, MovesTheLayersThatLoseLeastUntilTheRestFit) {
  Layers layers;
  for (double lean_ns : {300, 100}) layers.add(layers.weight(8), 5, lean_ns);
  EXPECT_EQ(layers.limited(), (std::vector<size_t>{0, 0}));
  for (double lean_ns : {200, 400}) layers.add(layers.weight(8), 5, lean_ns);
  EXPECT_EQ(layers.limited(), (std::vector<size_t>{0, 1, 1, 0}));
}

TEST(PackingBudget, GrowsWithTheWeightsButCountsASharedOneOnce) {
  for (const bool is_shared : {false, true}) {
    Layers layers;
    layers.add(layers.weight(20), 5, 100);
    Value* shared = layers.weight(100);
    for (int i = 0; i < 4; ++i) layers.add(is_shared ? shared : layers.weight(100), 1, 100);
    EXPECT_EQ(layers.limited()[0], is_shared ? 1 : 0);
  }
}

}  // namespace
}  // namespace fractile
