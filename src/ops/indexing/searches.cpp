// NonZero, Compress and Unique: the lengths of their results depend on what they find.
#include <algorithm>
#include <numeric>

#include "ops/indexing/addressing.hpp"
#include "ops/indexing/sort_keys.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// The base of the operators whose outputs' lengths depend on the contents of their inputs.
struct Search : Op {
  static void require_tensors(const Inference& facts) {
    for (size_t i = 0; i < facts.input_count(); ++i) {
      if (!facts.fact(i).is_tensor()) throw invalid_model("input {} must be a tensor, but is {}", i, facts.fact(i));
    }
  }

  static void put_integers(Evaluation& tensors, size_t output, const Shape& shape, const std::vector<int64_t>& values) {
    if (output >= tensors.output_count()) return;
    std::copy(values.begin(), values.end(), static_cast<int64_t*>(tensors.allocate(output, DType::kInt64, shape).data));
  }

  static std::vector<int64_t> nonzero_positions(Evaluation& tensors, size_t input) {
    const auto is_set = tensors.read<bool>(input);
    std::vector<int64_t> positions;
    for (int64_t i = 0; i < std::ssize(is_set); ++i) {
      if (is_set[i]) positions.push_back(i);
    }
    return positions;
  }
};

struct NonZero : Named<"NonZero", Search> {
  Traits traits() const override { return {.kind = Traits::Kind::kDynamic}; }

  void infer(Inference& facts) const override {
    require_tensors(facts);
    const std::optional<Dims>& shape = facts.fact(0).shape;
    facts.set(0, DType::kInt64, {shape ? std::ssize(*shape) : Dim::unknown(2), Dim::unknown()});
  }

  void reference(Evaluation& tensors) const override {
    const Shape& shape = tensors.input(0).shape;
    const Shape strides = dense_strides(shape);
    const std::vector<int64_t> positions = nonzero_positions(tensors, 0);
    std::vector<int64_t> coordinates;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (int64_t position : positions) coordinates.push_back(position / strides[axis] % shape[axis]);
    }
    put_integers(tensors, 0, {std::ssize(shape), std::ssize(positions)}, coordinates);
  }
};

// Keeps some slices of input 0 along an axis, or some of its elements if there is no axis.
struct SliceSearch : Search {
  std::optional<int64_t> axis;

  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }

  Dims kept_shape(const Inference& facts, const Dim& count) const {
    if (!axis) return {count};
    Dims shape = facts.shape(0);
    shape[resolve_axis(*axis, shape.size())] = count;
    return shape;
  }

  std::pair<TensorView, size_t> data_and_axis(const Evaluation& tensors) const {
    const TensorView& x = tensors.input(0);
    if (axis) return {x, resolve_axis(*axis, x.rank())};
    return {{x.dtype, {x.size()}, x.data}, 0};
  }

  void keep(Evaluation& tensors, const std::vector<int64_t>& slices) const {
    const auto [x, along] = data_and_axis(tensors);
    Shape shape = x.shape;
    shape[along] = std::ssize(slices);
    gather_along(x, along, slices, tensors.allocate(0, x.dtype, shape));
  }
};

// Inputs: data, condition.
struct Compress : Named<"Compress", SliceSearch> {
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .kind = Traits::Kind::kDynamic}; }

  void infer(Inference& facts) const override {
    require_tensors(facts);
    require_dtype(facts, 1, DType::kBool);
    facts.shape_of_rank(1, 1);
    facts.set(0, facts.dtype(0), kept_shape(facts, Dim::unknown()));
  }

  void reference(Evaluation& tensors) const override {
    const auto [x, along] = data_and_axis(tensors);
    const std::vector<int64_t> slices = nonzero_positions(tensors, 1);
    if (!slices.empty() && slices.back() >= x.shape[along]) {
      throw invalid_argument("the condition selects slice {} of {}", slices.back(), x.shape[along]);
    }
    keep(tensors, slices);
  }
};

// Outputs: the distinct slices, where each first occurs, which of them each input slice is, and how often each occurs.
struct Unique : Named<"Unique", SliceSearch> {
  bool sorted = true;

  Traits traits() const override { return {.max_outputs = 4, .kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override {
    SliceSearch::attributes(visit);
    visit("sorted", sorted);
  }

  void infer(Inference& facts) const override {
    require_tensors(facts);
    const Dim count = Dim::unknown();
    for (size_t output : {1, 2, 3}) facts.set(output, DType::kInt64, {output == 2 ? Dim::unknown() : count});
    facts.set(0, facts.dtype(0), kept_shape(facts, count));
  }

  void reference(Evaluation& tensors) const override {
    const auto [x, along] = data_and_axis(tensors);
    const AxisSplit split(x.shape, along);
    const auto earliest = tensors.scratch<int64_t>(split.extent);
    std::vector<int64_t> firsts = find_distinct(tensors, split, earliest);
    if (!sorted) std::sort(firsts.begin(), firsts.end());
    std::vector<int64_t> inverse(split.extent);
    std::vector<int64_t> counts(firsts.size());
    for (int64_t group = 0; group < std::ssize(firsts); ++group) inverse[firsts[group]] = group;
    for (int64_t slice = 0; slice < split.extent; ++slice) ++counts[inverse[slice] = inverse[earliest[slice]]];
    keep(tensors, firsts);
    put_integers(tensors, 1, {std::ssize(firsts)}, firsts);
    put_integers(tensors, 2, {split.extent}, inverse);
    put_integers(tensors, 3, {std::ssize(counts)}, counts);
  }

  // The first occurrence of each distinct slice, in ascending order of value. `earliest` gets that of every slice.
  static std::vector<int64_t> find_distinct(Evaluation& tensors, const AxisSplit& split, std::span<int64_t> earliest) {
    const auto keys = sort_keys(tensors);
    const auto compare = [&](int64_t a, int64_t b) {
      for (const SortKey* row = keys.data(); row != keys.data() + keys.size(); row += split.extent * split.inner) {
        const SortKey* left = row + a * split.inner;
        const auto [x, y] = std::mismatch(left, left + split.inner, row + b * split.inner);
        if (x != left + split.inner) return *x <=> *y;
      }
      return std::strong_ordering::equal;
    };
    std::vector<int64_t> order(split.extent);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return std::is_lt(compare(a, b)); });
    std::vector<int64_t> firsts;
    for (int64_t slice : order) {
      if (firsts.empty() || std::is_neq(compare(firsts.back(), slice))) firsts.push_back(slice);
      earliest[slice] = firsts.back();
    }
    return firsts;
  }
};

}  // namespace

void register_searches_ops(OpRegistry& registry) { registry.add<NonZero, Compress, Unique>(); }

}  // namespace fractile
