// Operators that repeat, reorder or mask the elements of one tensor.
#include "ops/tensor/rearrange.hpp"

#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

// Inputs: data, repeats.
struct Tile : Named<"Tile", Rearranging> {
  Traits traits() const override {
    return {.min_inputs = 2, .max_inputs = 2, .shape_inputs = 0b10, .keeps_masks = true, .takes_strings = true};
  }

  void infer(Inference& facts) const override {
    const bool is_known = known_integers(facts, 1).has_value();
    if (!is_known && facts.fact(0).shape) {
      require_element_count(facts, 1, std::ssize(facts.shape(0)));
      return facts.set(0, facts.dtype(0), unknown_shape_like(facts, facts.rank(0)));
    }
    const Dims repeats = listed_shape(facts, 1);
    Dims shape = facts.shape_of_rank(0, repeats.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * repeats[axis];
    facts.set(0, facts.dtype(0), std::move(shape));
  }

  // Each axis becomes two, of which the outer does not advance in the input.
  Walk walk(const Shape& input, const Shape& output) const override {
    Shape shape;
    Shape strides;
    const auto add_axis = [&](int64_t extent, int64_t stride) {
      if (extent == 1) return;
      shape.push_back(extent);
      strides.push_back(stride);
    };
    for (size_t axis = 0; axis < input.size(); ++axis) {
      add_axis(output[axis] / input[axis], 0);
      add_axis(input[axis], input.product(axis + 1));
    }
    return {shape, strides, dense_strides(shape)};
  }
};

// Relates a deep tensor [N, C * b * b, H, W] to a wide one [N, C, H * b, W * b].
struct BlockShuffle : Rearranging {
  enum class Mode { kDepthColumnRow, kColumnRowDepth };
  int64_t blocksize = 1;
  Mode mode = Mode::kDepthColumnRow;

  Traits traits() const override { return {.takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override {
    visit.required("blocksize", blocksize);
    visit("mode", mode, {"DCR", "CRD"});
  }

  Dims input_shape(const Inference& facts) const {
    if (blocksize < 1) throw invalid_model("blocksize must be positive, but is {}", blocksize);
    return facts.shape_of_rank(0, 4);
  }

  static Dim divided(const Dim& extent, const Dim& divisor) {
    Dim quotient = floor_div(extent, divisor);
    if (differ(quotient * divisor, extent))
      throw invalid_model("an extent of {} does not divide by {}", extent, divisor);
    return quotient;
  }

  // The wide tensor as [N, C, H, b, W, b], and the strides that read the deep one in that shape.
  std::pair<Shape, Shape> blocks(const Shape& deep) const {
    const int64_t channels = deep[1] / blocksize / blocksize;
    const int64_t plane = deep[2] * deep[3];
    const int64_t channel_stride = mode == Mode::kDepthColumnRow ? plane : plane * blocksize * blocksize;
    const int64_t cell_stride = mode == Mode::kDepthColumnRow ? plane * channels : plane;
    return {{deep[0], channels, deep[2], blocksize, deep[3], blocksize},
            {deep[1] * plane, channel_stride, deep[3], cell_stride * blocksize, 1, cell_stride}};
  }
};

struct DepthToSpace : Named<"DepthToSpace", BlockShuffle> {
  void infer(Inference& facts) const override {
    const Dims x = input_shape(facts);
    facts.set(0, facts.dtype(0), {x[0], divided(x[1], Dim(blocksize) * blocksize), x[2] * blocksize, x[3] * blocksize});
  }

  Walk walk(const Shape& input, const Shape& /*output*/) const override {
    const auto [shape, strides] = blocks(input);
    return {shape, strides, dense_strides(shape)};
  }
};

struct SpaceToDepth : Named<"SpaceToDepth", BlockShuffle> {
  void infer(Inference& facts) const override {
    const Dims x = input_shape(facts);
    facts.set(0, facts.dtype(0),
              {x[0], x[1] * blocksize * blocksize, divided(x[2], blocksize), divided(x[3], blocksize)});
  }

  Walk walk(const Shape& /*input*/, const Shape& output) const override {
    const auto [shape, strides] = blocks(output);
    return {shape, dense_strides(shape), strides};
  }
};

// Inputs: data, [diagonal].
struct Trilu : Named<"Trilu"> {
  bool upper = true;

  Traits traits() const override { return {.max_inputs = 2, .keeps_masks = true, .takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override { visit("upper", upper); }

  void infer(Inference& facts) const override {
    require_integer(facts, 1);
    require_element_count(facts, 1, 1);
    if (facts.rank(0) < 2) throw invalid_model("input 0 must have at least 2 axes, but is {}", facts.fact(0));
    facts.set(0, facts.dtype(0), facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& y = tensors.output(0);
    if (y.size() == 0) return;
    copy_elements(tensors.input(0), y);
    const auto [matrices, rows, columns] = AxisSplit(y.shape, y.rank() - 2);
    const int64_t diagonal = std::clamp(tensors.scalar<int64_t>(1), -rows, columns);
    const size_t element_bytes = size_of(y.dtype);
    std::byte* line = y.bytes();
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      for (int64_t row = 0; row < rows; ++row, line += columns * element_bytes) {
        const int64_t edge = std::clamp<int64_t>(row + diagonal + (upper ? 0 : 1), 0, columns);
        std::memset(line + (upper ? 0 : edge) * element_bytes, 0, (upper ? edge : columns - edge) * element_bytes);
      }
    }
  }
};

// Inputs: data, the length of each sample.
struct ReverseSequence : Named<"ReverseSequence"> {
  int64_t batch_axis = 1;
  int64_t time_axis = 0;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override {
    visit("batch_axis", batch_axis);
    visit("time_axis", time_axis);
  }

  void infer(Inference& facts) const override {
    if (std::min(batch_axis, time_axis) != 0 || std::max(batch_axis, time_axis) != 1) {
      throw invalid_model("batch_axis and time_axis must be 0 and 1, but are {} and {}", batch_axis, time_axis);
    }
    require_integer(facts, 1);
    resolve_axis(1, facts.rank(0));
    require_element_count(facts, 1, facts.shape(0)[batch_axis]);
    facts.set(0, facts.dtype(0), facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const TensorView& y = tensors.output(0);
    if (y.size() == 0) return;
    const auto lengths = tensors.read<int64_t>(1);
    const Shape strides = dense_strides(x.shape);
    const int64_t steps = x.shape[time_axis];
    const size_t element_bytes = size_of(x.dtype);
    for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
      const int64_t length = lengths[sample];
      if (length < 0 || length > steps) throw invalid_argument("a length of {} is not in [0, {}]", length, steps);
      const auto at = [&](int64_t step) {
        return (sample * strides[batch_axis] + step * strides[time_axis]) * element_bytes;
      };
      for (int64_t step = 0; step < steps; ++step) {
        copy_bytes(y.bytes() + at(step), x.bytes() + at(step < length ? length - 1 - step : step),
                   strides[1] * element_bytes);
      }
    }
  }
};

}  // namespace

void Rearranging::reference(Evaluation& tensors) const {
  const TensorView& x = tensors.input(0);
  const TensorView& y = tensors.output(0);
  if (y.size() == 0) return;
  const auto [shape, input_strides, output_strides] = walk(x.shape, y.shape);
  copy_strided(shape, x.dtype, x.data, input_strides, y.data, output_strides);
}

void register_rearrange_ops(OpRegistry& registry) {
  registry.add<Tile, DepthToSpace, SpaceToDepth, Trilu, ReverseSequence>();
}

}  // namespace fractile
