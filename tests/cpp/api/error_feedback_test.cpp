#include "tools/tune/error_feedback.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "backends/cpu/cpu.hpp"
#include "ops/builder.hpp"
#include "runtime/engine.hpp"

namespace fractile {
namespace {

constexpr int64_t kWidth = 192;
constexpr int64_t kRows = 400;
const std::vector<std::string> kLayers{"left", "right", "last"};

// With `shared`, all of a row's elements have that much of one number in common.
Tensor random_rows(int64_t rows, float shared, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values;
  for (int64_t row = 0; row < rows; ++row) {
    const float common = shared * uniform(random);
    for (int64_t c = 0; c < kWidth; ++c) values.push_back(common + uniform(random));
  }
  return make_tensor({rows, kWidth}, values);
}

// y = (x left + x right) last, where each weight has the name of its node.
struct ThreeLayers : Model {
  Source source;

  std::unique_ptr<Graph> import(const ImportOptions& options) const override {
    auto graph = std::make_unique<Graph>();
    const auto layer = [&](const std::string& name, Value* x) {
      Builder builder(*graph, Provenance{name, {name}, options.precision(name)});
      const OpPtr stand_in = options.stand_ins ? options.stand_ins(name, DType::kFloat32, {kWidth, kWidth}) : nullptr;
      if (stand_in) return builder.add("MatMul", {x, builder.add_multi(stand_in, {}, 1)[0]});
      const Blob blob = source.open_external(name);
      return builder.add(
          "MatMul",
          {x, builder.constant(Tensor::borrow(DType::kFloat32, Shape{kWidth, kWidth}, blob.bytes.data(), blob.owner))});
    };
    Value* x = graph->add_input("x", Fact::of(random_rows(kRows, 0, 0)).type());
    const Values both{layer("left", x), layer("right", x)};
    graph->add_output("y", layer("last", Builder(*graph, Provenance{"sum", {"sum"}}).add("Add", both)));
    return graph;
  }
  Tensor default_value(const std::string&) const override { return {}; }
  DetachedModel detach_weights(size_t) const override { return {}; }
  HalfModel export_half(const ImportOptions&, const std::set<std::string>&) const override { return {}; }
};

std::unique_ptr<Model> read_layers(const Source& source) {
  auto model = std::make_unique<ThreeLayers>();
  model->source = source;
  return model;
}

class ErrorFeedback : public testing::Test {
 protected:
  ErrorFeedback() {
    for (const std::string& name : kLayers) {
      const Tensor weight = random_rows(kWidth, 0, name[1] + name.size());
      whole.weights[name] = blob_of(std::string(static_cast<const char*>(weight.data()), weight.size_bytes()));
    }
  }

  static Configuration in(const Recipe& recipe) { return {.target = cpu_target(), .recipe = recipe}; }

  static Tensor run(const PlanFile& plan, const Recipe& recipe, unsigned seed, Observer* observer = nullptr) {
    Engine engine(compile_model(plan.open(read_layers), in(recipe), Threads()), Threads());
    return engine.run({{"x", random_rows(kRows, 5, seed)}}, {observer}).at("y").tensor();
  }

  // On rows that the feedback has not seen.
  double error_of(RoundedModel& model, const Recipe& recipe) const {
    const std::vector<double> exact = to_vector<double>(run(whole, {}, 2));
    const std::vector<double> actual = to_vector<double>(run(model.to_plan(in(recipe)), recipe, 2));
    double error = 0, norm = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      error += std::pow(actual[i] - exact[i], 2);
      norm += std::pow(exact[i], 2);
    }
    return std::sqrt(error / norm);
  }

  void feed_back(RoundedModel& model, size_t most_bytes) {
    const auto run_samples = [&](Observer& observer) {
      ++passes;
      run(whole, {}, 1, &observer);
    };
    round_with_feedback(
        model, in({}), run_samples, [](size_t done, size_t total) { EXPECT_LE(done, total); }, most_bytes);
  }

  PlanFile whole;
  int passes = 0;
};

TEST_F(ErrorFeedback, LowersTheErrorOfEveryMixAndCountsItsBytes) {
  RoundedModel plain(whole, read_layers, Threads(2));
  RoundedModel fed(whole, read_layers, Threads(2));
  feed_back(fed, 1 << 20);
  const std::vector<RoundedLayer> layers = rounded_layers(fed, in({}));
  ASSERT_EQ(layers.size(), kLayers.size());
  const Recipe all{Precision::kInt4};
  EXPECT_LT(error_of(fed, all), 0.5 * error_of(plain, all));
  for (size_t i = 0; i < layers.size(); ++i) {
    ASSERT_EQ(layers[i].nodes, std::vector{kLayers[i]});
    const Recipe mix{Precision::kInt4, {{kLayers[i], Precision::kInt8}}};
    EXPECT_LT(error_of(fed, mix), 0.5 * error_of(plain, mix));
    EXPECT_NEAR(plan_bytes(fed.to_plan(in(mix))) - plan_bytes(fed.to_plan(in(all))),
                layers[i].int8_bytes - layers[i].int4_bytes, 128);
  }
}

TEST_F(ErrorFeedback, TakesMorePassesInLessMemoryForTheSameCodes) {
  const auto result = [&](size_t most_bytes) {
    RoundedModel model(whole, read_layers, Threads(2));
    feed_back(model, most_bytes);
    return run(model.to_plan(in({Precision::kInt4})), {Precision::kInt4}, 2);
  };
  const Tensor at_once = result(1 << 20);
  EXPECT_EQ(std::exchange(passes, 0), 1);
  EXPECT_TRUE(same_bits(result(kWidth * kWidth * sizeof(float)), at_once));
  EXPECT_EQ(std::exchange(passes, 0), 2);  // The first two layers share their moments.
  EXPECT_FALSE(same_bits(result(1000), at_once));
  EXPECT_EQ(passes, 0);
}

}  // namespace
}  // namespace fractile
