#include <gtest/gtest.h>

#include <random>
#include <set>
#include <thread>

#include "backends/ascend_sim/ascend_sim.hpp"
#include "base/expect_error.hpp"
#include "compile/compile.hpp"
#include "device/stream.hpp"
#include "device/stream_delays.hpp"
#include "graph_text.hpp"
#include "ops/builder.hpp"
#include "runtime/engine.hpp"

namespace fractile {
namespace {

// Branches of unequal length that fork and join twice. Their tensors have one size, so the arena reuses much.
constexpr std::string_view kBranches = R"(
  graph(%x: f32[1,8,6,6], %i: i64[8]) {
    %a1 = Conv(%x, f32[8,8,3,3]{...}) {pads = [1,1,1,1]}
    %a2 = Relu(%a1)
    %a3 = Conv(%a2, f32[8,8,1,1]{...})
    %b1 = MaxPool(%x) {kernel_shape = [3,3], pads = [1,1,1,1]}
    %b2 = Abs(%b1)
    %b3 = Tanh(%b2)
    %c1 = Gather(%x, %i) {axis = 1}
    %c2 = Transpose(%c1) {perm = [0,1,3,2]}
    %c3 = MatMul(%c2, f32[6,6]{...})
    %d1 = Sigmoid(%x)
    %ab = Add(%a3, %b3)
    %cd = Mul(%c3, %d1)
    %e1 = Sub(%ab, %cd)
    %e2 = Abs(%e1)
    %f1 = Softmax(%ab)
    %g1 = Conv(%cd, f32[8,8,1,1]{...})
    %g2 = Add(%g1, %a2)
    %y = Concat(%e2, %f1, %g2) {axis = 1}
    %z = Neg(%d1)
    return %y, %z
  })";

// Takes one operator to the host, as a plugin would.
class HostAbs final : public Provider {
 public:
  std::string_view name() const override { return "host"; }
  void offer(const Node& node, Offers& offers) const override {
    offers.is_closed = node.op().name() == "Abs";
    if (offers.is_closed) offers.add(reference_signature(node));
  }
};

Tensor random_floats(const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(shape.product());
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return make_tensor(shape, values);
}

Engine engine_for(std::string_view source, int streams) {
  const auto add_node = [](Graph& graph, ParsedNode node) {
    return Builder(graph, {node.name, {node.name}})
        .add_multi(node.op, node.inputs, std::move(node.attributes), node.output_count);
  };
  unsigned seed = 0;
  const std::unique_ptr<Graph> graph =
      parse_graph(source, {add_node, [&](DType, const Shape& shape) { return random_floats(shape, ++seed); }});
  Target target = ascend_sim_target({.streams = streams});
  target.providers[0]->prepare(*graph);
  target.providers.insert(target.providers.begin(), std::make_shared<HostAbs>());
  return {compile(*graph, std::move(target), Threads()), Threads()};
}

std::vector<Data> run(Engine& engine, unsigned seed, int64_t last_index = 0) {
  const Data inputs[] = {random_floats({1, 8, 6, 6}, seed),
                         make_tensor<int64_t>({8}, {7, 6, 5, 4, 3, 2, 1, last_index})};
  std::vector<Data> outputs(engine.program().plan.outputs.size());
  engine.run(inputs, outputs);
  return outputs;
}

bool are_same(const std::vector<Data>& a, const std::vector<Data>& b) {
  return std::ranges::equal(a, b, same_bits, &Data::tensor, &Data::tensor);
}

// The inputs change from run to run, so that a task that runs too early cannot find the right values left over.
constexpr unsigned kInputs = 5;

std::vector<std::vector<Data>> results_on_one_stream() {
  Engine engine = engine_for(kBranches, 1);
  std::vector<std::vector<Data>> results;
  for (unsigned seed = 0; seed < kInputs; ++seed) results.push_back(run(engine, seed));
  return results;
}

TEST(Streams, GiveTheBitsOfOneUnderRandomDelays) {
  const auto expected = results_on_one_stream();
  ASSERT_FALSE(are_same(expected[0], expected[1]));
  Engine engine = engine_for(kBranches, 4);
  std::set<size_t> streams;
  for (const KernelInfo& step : engine.program().plan.steps) streams.insert(step.stream);
  EXPECT_EQ(streams, (std::set<size_t>{0, 1, 2, 3, 4}));
  const RandomStreamDelays delays(1);
  for (unsigned round = 0; round < 1000; ++round) {
    ASSERT_TRUE(are_same(run(engine, round % kInputs), expected[round % kInputs])) << "round " << round;
  }
}

TEST(Streams, ServeConcurrentRuns) {
  const auto expected = results_on_one_stream();
  Engine engine = engine_for(kBranches, 3);
  const RandomStreamDelays delays(2);
  std::vector<std::jthread> callers;
  for (unsigned seed = 0; seed < 3; ++seed) {
    callers.emplace_back([&, seed] {
      for (int round = 0; round < 30; ++round) EXPECT_TRUE(are_same(run(engine, seed), expected[seed]));
    });
  }
}

TEST(Streams, ReportAFailureAndStayUsable) {
  const auto expected = results_on_one_stream();
  Engine engine = engine_for(kBranches, 4);
  const RandomStreamDelays delays(3);
  for (unsigned seed = 0; seed < 30; ++seed) {
    expect_error([&] { run(engine, seed, 8); }, R"(node "c1" (Gather): index 8 is out of range)");
    ASSERT_TRUE(are_same(run(engine, seed % kInputs), expected[seed % kInputs]));
  }
}

// What follows a failure would read memory that was never written, and fail in its turn.
TEST(Streams, ReportTheFailureThatCameFirst) {
  Engine engine = engine_for(R"(
    graph(%x: f32[1,8,6,6], %i: i64[8]) {
      %early = Relu(%x)
      %cause = Gather([0,1,2,3,4,5,6,7], %i)
      %far = Add(%cause, 100)
      %effect = Gather(%early, %far) {axis = 1}
      return %effect
    })",
                             2);
  for (unsigned seed = 0; seed < 10; ++seed) expect_error([&] { run(engine, seed, 8); }, R"(node "cause")");
}

TEST(Streams, ReportAPoolPastItsLimit) {
  Engine engine = engine_for(kBranches, 2);
  const std::shared_ptr<Device> device = ascend_sim_device();
  device->trim();
  const MemoryStatistics before = device->memory_statistics();
  device->set_memory_limit(before.reserved_bytes);
  std::shared_ptr<std::byte> rest = device->allocate(before.largest_free_bytes - 32);
  expect_error([&] { run(engine, 0); }, "ascend-sim", ErrorKind::kOutOfMemory);
  rest.reset();
  device->set_memory_limit(~size_t{0});
  EXPECT_TRUE(are_same(run(engine, 0), results_on_one_stream()[0]));
}

}  // namespace
}  // namespace fractile
