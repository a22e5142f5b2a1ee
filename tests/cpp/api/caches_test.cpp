#include "passes/fuse/caches.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "backends/cpu/cpu.hpp"
#include "base/expect_error.hpp"
#include "compile/compile.hpp"
#include "graph_text.hpp"
#include "ops/builder.hpp"
#include "passes/rewrite.hpp"
#include "runtime/engine.hpp"

namespace fractile {
namespace {

// The past's length is also read, as it is for positions.
constexpr std::string_view kLayer = R"(
  graph(%x: f32[B,2,S,4], %mask: f32[B,1,1,T], %past: f32[B,2,P,4]) {
    %present = Concat(%past, %x) {axis = 2}
    %keys = Transpose(%present) {perm = [0,1,3,2]}
    %scores = MatMul(%x, %keys)
    %masked = Add(%scores, %mask)
    %weights = Softmax(%masked)
    %y = MatMul(%weights, %present)
    %length = Shape(%past) {start = 2, end = 3}
    return %y, %length, %present
  })";

Tensor random_floats(const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(shape.product());
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return make_tensor(shape, values);
}

std::unique_ptr<Graph> layer(const std::vector<CacheNames>& caches) {
  const auto add_node = [](Graph& graph, ParsedNode node) {
    return Builder(graph, {node.name, {node.name}})
        .add_multi(node.op, node.inputs, std::move(node.attributes), node.output_count);
  };
  std::unique_ptr<Graph> graph = parse_graph(kLayer, {add_node, [](DType, const Shape&) { return Tensor(); }});
  append_to_caches_in_place(*graph, caches);
  return graph;
}

Engine engine_for(Graph& graph) {
  rewrite(graph, cpu_target(), {});
  return {compile(graph, cpu_target(), Threads()), Threads()};
}

TEST(Caches, AnAppendInPlaceGivesWhatConcatDoes) {
  constexpr int64_t kCapacity = 90;
  Engine joining = engine_for(*layer({}));
  Engine appending = engine_for(*layer({{"past", "present"}}));
  const Tensor buffer(DType::kFloat32, {3, 2, kCapacity, 4});
  std::ranges::fill(buffer.elements<float>(), NAN);
  Data past = zeros(DType::kFloat32, {3, 2, 0, 4});
  const auto append = [&](const Tensor& x, const Tensor& mask, int64_t held) {
    std::vector<Data> outputs{{}, {}, buffer};
    appending.run(std::vector<Data>{x, mask, buffer, zeros(DType::kFloat32, {held, 0})}, outputs);
    return outputs;
  };
  for (int64_t held = 0, count = 5; held < kCapacity; held += count, count = 1) {
    const Tensor x = random_floats({3, 2, count, 4}, held);
    const Tensor mask = random_floats({3, 1, 1, held + count}, held);
    std::vector<Data> expected(3);
    joining.run(std::vector<Data>{x, mask, past}, expected);
    const std::vector<Data> got = append(x, mask, held);
    EXPECT_TRUE(same_bits(got[0].tensor(), expected[0].tensor())) << held;
    EXPECT_EQ(to_vector<int64_t>(got[1].tensor()), std::vector{held});
    past = expected[2];
  }
  EXPECT_TRUE(same_bits(buffer, past.tensor()));
  expect_error(
      [&] {
        append(random_floats({3, 2, 1, 4}, 0), random_floats({3, 1, 1, kCapacity + 1}, 0), kCapacity);
      },
      "91 tokens do not fit a cache of 90");
}

TEST(Caches, OneBindingServesARangeAndCopiesNoCache) {
  const Engine engine = engine_for(*layer({{"past", "present"}}));
  const Plan& plan = engine.program().plan;
  ASSERT_EQ(plan.segments.size(), 1U);
  BindingCache bindings(1, Threads());
  BindingKey key;
  std::set<std::uint64_t> ids;
  for (int64_t held = 10; held < 1000; ++held) {
    const std::vector<Shape> shapes{{1, 2, 1, 4}, {1, 1, 1, held + 1}, {1, 2, 1000, 4}, {held, 0}};
    std::vector<Data> values(plan.slots.size());
    for (size_t i = 0; i < shapes.size(); ++i) values[plan.inputs[i]] = Tensor(DType::kFloat32, shapes[i]);
    const std::shared_ptr<const Binding> binding = bindings.get(plan, plan.segments[0], values, true, key).binding;
    ids.insert(binding->id);
    ASSERT_EQ(binding->in_place, std::vector{std::pair(plan.inputs[2], plan.outputs[2])});
    const auto holds_cache = [&](const auto& entry) {
      const Shape& shape = entry.second.operand.shape;
      return shape.size() == 4 && shape[2] > 4 && shape[3] == 4 && entry.second.location.base == Location::kHostArena;
    };
    ASSERT_TRUE(std::ranges::none_of(binding->slots, holds_cache));
  }
  EXPECT_LE(ids.size(), 6U);
}

TEST(Caches, ARangeAtMostDoublesLargeTensors) {
  const Engine engine = engine_for(*layer({}));
  const Plan& plan = engine.program().plan;
  BindingCache bindings(1, Threads());
  BindingKey key;
  BindingAt bound;
  constexpr int64_t kBatch = 1 << 16;
  for (const int64_t held : {4, 5}) {
    const std::vector<Shape> shapes{{kBatch, 2, 1, 4}, {kBatch, 1, 1, held + 1}, {kBatch, 2, held, 4}};
    std::vector<Data> values(plan.slots.size());
    for (size_t i = 0; i < shapes.size(); ++i) values[plan.inputs[i]] = Tensor(DType::kFloat32, shapes[i]);
    bound = bindings.get(plan, plan.segments[0], values, true, key);
  }
  EXPECT_EQ(bound.shortfall, 5);
}

TEST(Caches, APairOfAnotherFormLeavesTheGraphAlone) {
  EXPECT_EQ(layer({{"past", "present"}, {"x", "y"}})->inputs().size(), 3U);
}

}  // namespace
}  // namespace fractile
