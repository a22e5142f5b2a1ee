#include "ops/math/random.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ops/pieces.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"

namespace fractile {
namespace {

// SplitMix64. The standard library's distributions differ from one implementation to the next.
class Generator {
 public:
  explicit Generator(std::uint64_t seed) : state_(mix(seed)) {}

  // In [0, 1).
  double uniform() { return static_cast<double>(mix(state_ += 0x9E3779B97F4A7C15) >> 11) * 0x1p-53; }

  // Marsaglia's polar method, which gives two at a time.
  double normal() {
    if (std::exchange(has_spare_, !has_spare_)) return spare_;
    while (true) {
      const double u = 2 * uniform() - 1;
      const double v = 2 * uniform() - 1;
      const double square = u * u + v * v;
      if (square == 0 || square >= 1) continue;
      const double factor = std::sqrt(-2 * std::log(square) / square);
      spare_ = v * factor;
      return u * factor;
    }
  }

 private:
  static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  std::uint64_t state_;
  double spare_ = 0;
  bool has_spare_ = false;
};

struct RandomOp : DrawingOp {
  DType dtype = DType::kUndefined;  // Input 0's.
  std::optional<float> seed;

  Traits traits() const override { return {.is_random = true}; }
  void attributes(AttributeVisitor& visit) override {
    visit("dtype", dtype);
    visit("seed", seed);
  }

  DType output_dtype(const Inference& facts) const { return dtype != DType::kUndefined ? dtype : facts.dtype(0); }
  Generator generator(const Evaluation& tensors) const {
    return Generator(seed ? std::bit_cast<std::uint32_t>(*seed) ^ std::rotl(next_draw(), 32) : tensors.seed());
  }
};

// RandomUniform and RandomNormal, and their forms that take the shape from an input.
struct RandomFill : RandomOp {
  bool is_normal;
  bool is_like;
  std::vector<int64_t> shape;
  float low_or_mean = 0;
  float high_or_scale = 1;

  RandomFill(bool is_normal, bool is_like) : is_normal(is_normal), is_like(is_like) {
    if (!is_like) dtype = DType::kFloat32;
  }

  std::string_view name() const override {
    if (is_normal) return is_like ? "RandomNormalLike" : "RandomNormal";
    return is_like ? "RandomUniformLike" : "RandomUniform";
  }
  Traits traits() const override {
    const size_t inputs = is_like ? 1 : 0;
    return {.min_inputs = inputs, .max_inputs = inputs, .is_random = true};
  }
  void attributes(AttributeVisitor& visit) override {
    RandomOp::attributes(visit);
    if (!is_like) visit.required("shape", shape);
    visit(is_normal ? "mean" : "low", low_or_mean);
    visit(is_normal ? "scale" : "high", high_or_scale);
  }

  void infer(Inference& facts) const override {
    const DType result = output_dtype(facts);
    if (!is_float(result)) throw invalid_model("it draws floats, not {}", result);
    facts.set_dtype(0, result);
    facts.set(0, result, is_like ? facts.shape(0) : Dims(shape.begin(), shape.end()));
  }

  void reference(Evaluation& tensors) const override {
    Generator draw = generator(tensors);
    const double width = is_normal ? high_or_scale : static_cast<double>(high_or_scale) - low_or_mean;
    generate_elements<double>(
        tensors.output(0), [&](int64_t) { return low_or_mean + width * (is_normal ? draw.normal() : draw.uniform()); });
  }
};

struct Bernoulli : Named<"Bernoulli", RandomOp> {
  void infer(Inference& facts) const override {
    require_float(facts, 0);
    facts.set_dtype(0, output_dtype(facts));
    facts.set(0, output_dtype(facts), facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    Generator draw = generator(tensors);
    map_elements<double>(tensors.input(0), tensors.output(0),
                         [&](double probability) { return draw.uniform() < probability ? 1 : 0; });
  }
};

// From unnormalised log-probabilities [batch, classes] to classes [batch, sample_size].
struct Multinomial : Named<"Multinomial", RandomOp> {
  int64_t sample_size = 1;

  Multinomial() { dtype = DType::kInt32; }
  void attributes(AttributeVisitor& visit) override {
    RandomOp::attributes(visit);
    visit("sample_size", sample_size);
  }

  void infer(Inference& facts) const override {
    require_float(facts, 0);
    if (dtype != DType::kInt32 && dtype != DType::kInt64) throw invalid_model("it draws int32 or int64, not {}", dtype);
    const Dims x = facts.shape_of_rank(0, 2);
    if (x[1] == 0) throw invalid_model("there are no classes to draw from: the input is {}", facts.fact(0));
    facts.set(0, dtype, {x[0], sample_size});
  }

  void reference(Evaluation& tensors) const override {
    Generator draw = generator(tensors);
    const AxisSplit split(tensors.input(0).shape, 1);
    const auto cumulative = tensors.scratch<double>(split.extent);
    for_each_line(tensors, Threads(), split, {DType::kFloat64, DType::kInt64}, [&](const Line& line) {
      const std::span row(line.x<double>(), cumulative.size());
      const double largest = std::ranges::max(row);
      double total = 0;
      for (size_t i = 0; i < row.size(); ++i) cumulative[i] = total += std::exp(row[i] - largest);
      if (std::isnan(total)) throw invalid_argument("row {} has NaN, +Inf or no finite logit", line.index);
      for (int64_t& drawn : std::span(line.y<int64_t>(), sample_size))
        drawn = std::upper_bound(cumulative.begin(), cumulative.end() - 1, draw.uniform() * total) - cumulative.begin();
    });
  }
};

}  // namespace

void share_draws(const Graph& original, const Graph& variant) {
  std::map<std::string_view, const DrawingOp*> by_name;
  for (const Node& node : original.nodes()) {
    if (const auto* op = node.op_if<DrawingOp>()) by_name[node.name] = op;
  }
  for (const Node& node : variant.nodes()) {
    const auto* op = node.op_if<DrawingOp>();
    if (op != nullptr && by_name.contains(node.name)) op->draws_ = by_name[node.name]->draws_;
  }
}

void register_random_ops(OpRegistry& registry) {
  for (bool is_normal : {false, true}) {
    for (bool is_like : {false, true}) {
      registry.add(RandomFill(is_normal, is_like).name(),
                   [=] { return std::make_shared<RandomFill>(is_normal, is_like); });
    }
  }
  registry.add<Bernoulli, Multinomial>();
}

}  // namespace fractile
