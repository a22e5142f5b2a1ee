// The operators of the com.microsoft domain that tell attention where its tokens stand.
#include <algorithm>
#include <cmath>

#include "ops/llm/attention.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// T5's bias, as [1, heads, queries, keys]. Near distances have a bucket each, and far ones share them by their
// logarithm.
struct RelativePositionBias : Composite<"com.microsoft.RelativePositionBias", 3, 3> {
  int64_t max_distance = 0;
  bool is_bidirectional = false;

  void attributes(AttributeVisitor& visit) override {
    visit.required("max_distance", max_distance);
    visit("is_bidirectional", is_bidirectional);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const Shape table = concrete(make.input(0, 2)->shape());
    const int64_t buckets = is_bidirectional ? table[0] / 2 : table[0];
    const int64_t near = buckets / 2;
    if (near < 1 || max_distance <= near)
      throw invalid_model("{} buckets do not fit a max_distance of {}", table[0], max_distance);
    const auto count_to = [&](Value* length) {
      return make("Range", {make.integer(0), make.cast(make.reshape(length, {}), DType::kInt64), make.integer(1)});
    };
    Value* back = make("Sub", {make.unsqueeze(count_to(inputs[1]), {1}), count_to(inputs[2])});
    Value* distance = is_bidirectional ? make("Abs", {back}) : make("Max", {back, make.integer(0)});
    Value* far = make.cast(make("Max", {distance, make.integer(near)}), DType::kFloat64);
    // The slack keeps a distance that lies on the edge of a bucket from being rounded into the one before.
    constexpr double kSlack = 1e-9;
    const double rate =
        static_cast<double>(buckets - near) / std::log(static_cast<double>(max_distance) / static_cast<double>(near));
    far = make.times(make("Log", {make("Div", {far, make.like(far, static_cast<double>(near))})}), rate);
    far = make.cast(make.plus(far, make.like(far, static_cast<double>(near) + kSlack)), DType::kInt64);
    Value* bucket = make("Where", {make("Less", {distance, make.integer(near)}), distance,
                                   make("Min", {far, make.integer(buckets - 1)})});
    if (is_bidirectional)
      bucket = make.plus(
          bucket, make("Where", {make("Less", {back, make.integer(0)}), make.integer(buckets), make.integer(0)}));
    // The table claims to be [buckets, heads], but is stored with its heads first.
    return {make("Gather", {make.reshape(inputs[0], {1, table[1], table[0]}), bucket}, {{"axis", 2}})};
  }
};

// Each token has three positions, in time, height and width, and each pair of a head turns by one of them.
struct MRotaryEmbedding : Composite<"com.microsoft.MRotaryEmbedding", 4, 4> {
  enum Input : size_t { kX, kPositions, kCos, kSin };
  Rotary rotary;
  std::vector<int64_t> mrope_section;  // The pairs that follow each position.
  int64_t mrope_layout = 0;            // 0 for runs of pairs, and 1 for taking turns.
  float scale = 1;

  void attributes(AttributeVisitor& visit) override {
    rotary.attributes(visit);
    visit.required("mrope_section", mrope_section);
    visit("mrope_layout", mrope_layout);
    visit("scale", scale);
    visit.ignore("is_packed_batching");
  }

  // Which position each pair follows.
  std::vector<int64_t> owners(int64_t pairs) const {
    const std::vector<int64_t>& counts = mrope_section;
    if (counts.size() != 3 || std::ranges::min(counts) < 0 ||
        checked_add(checked_add(counts[0], counts[1]), counts[2]) != pairs)
      throw invalid_model("attribute \"mrope_section\" must be 3 counts that add up to {}", pairs);
    if (mrope_layout != 0 && mrope_layout != 1) throw invalid_model("attribute \"mrope_layout\" must be 0 or 1");
    std::vector<int64_t> result(pairs);
    for (int64_t i = 0; i < pairs; ++i) {
      if (mrope_layout == 1)
        result[i] = i / 3 < counts[i % 3] ? i % 3 : 0;
      else
        result[i] = i < counts[0] ? 0 : i < counts[0] + counts[1] ? 1 : 2;
    }
    return result;
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const int64_t pairs = make.input(kCos, 2)->shape()[1].value();
    unify(make.input(kPositions, 3)->shape()[0], 3, "the first axis of position_ids and its three kinds");
    Value* rows =
        make("Gather", {make.transpose(inputs[kPositions], {1, 2, 0}), make.ints(owners(pairs))}, {{"axis", 2}});
    const auto angles = [&](size_t table) {
      Value* picked = make("GatherElements", {make.input(table, 2), make.reshape(rows, {-1, pairs})});
      return make.times(make.shaped_as(picked, rows), scale);
    };
    return {rotary.apply(make, inputs[kX], angles(kCos), angles(kSin))};
  }
};

struct RotaryEmbedding : Composite<"com.microsoft.RotaryEmbedding", 4, 4> {
  enum Input : size_t { kX, kPositions, kCos, kSin };
  Rotary rotary;

  void attributes(AttributeVisitor& visit) override {
    rotary.attributes(visit);
    visit.ignore("scale");               // No kernel of ONNX Runtime applies it.
    visit.ignore("is_packed_batching");  // It only lets a row be longer than the tables.
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = inputs[kX];
    Value* positions = inputs[kPositions];
    // A single position is that of the first token.
    if (positions->rank() < 2)
      positions = make.unsqueeze(make.plus(make.positions(x, -2), make.reshape(positions, {1})), {0});
    Value* cosines = make("Gather", {make.input(kCos, 2), positions});
    return {rotary.apply(make, x, cosines, make("Gather", {make.input(kSin, 2), positions}))};
  }
};

}  // namespace

void register_microsoft_positions_ops(OpRegistry& registry) {
  registry.add<RelativePositionBias, MRotaryEmbedding, RotaryEmbedding>();
}

}  // namespace fractile
