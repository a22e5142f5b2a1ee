// Pad and Resize. The operators say on the host where each position comes from, and the kernels read that in tables.
#include <algorithm>
#include <numeric>

#include "backends/cuda/offering.hpp"
#include "ops/tensor/pad.hpp"
#include "ops/vision/resize.hpp"

namespace fractile::cuda {
namespace {

static_assert(kNoSource == Resize::kOutside);

using Sources = std::vector<int64_t>;

// The device's copies of a task's tables. They live as long as any copy of this.
class Tables {
 public:
  template <class T>
  T* upload(Gpu& gpu, const std::vector<T>& table) {
    std::byte* copy = blocks_.emplace_back(gpu.allocate(table.size() * sizeof(T))).get();
    gpu.copy_to_device(table.data(), copy, table.size() * sizeof(T));
    return reinterpret_cast<T*>(copy);
  }

 private:
  std::vector<std::shared_ptr<std::byte>> blocks_;
};

// `sources` is empty for each axis that keeps its positions. The constant is an input if the node has that one.
Task bind_remap(Gpu& gpu, const BindArguments& arguments, const std::vector<Sources>& sources, int64_t constant_bits,
                size_t constant_input = Traits::kAny) {
  const Array x = array_of(arguments.inputs[0]);
  const Array y = array_of(arguments.outputs[0]);
  const auto element_bytes = static_cast<int>(size_of(y.dtype));
  Tables tables;
  RemapJob unplaced{.element_bytes = element_bytes, .walk = {0}};
  Shape axes = y.shape;  // From the slowest in memory to the fastest.
  std::iota(axes.begin(), axes.end(), 0);
  if (!arguments.outputs[0].layout.is_plain()) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  // Those that lie below all that change form rows, which move in units.
  int64_t row_bytes = element_bytes;
  for (; !axes.empty() && sources[axes.back()].empty(); axes.pop_back()) row_bytes *= y.shape[axes.back()];
  const int unit_bytes = unplaced.unit_bytes = unit_bytes_of(arguments.inputs[0], row_bytes);
  unplaced.count = y.shape.product() * element_bytes / unit_bytes;
  Walk& walk = unplaced.walk;
  const auto add_axis = [&](int64_t extent, int64_t stride, const Sources& table) {
    if (!table.empty()) unplaced.sources[walk.rank] = tables.upload(gpu, table);
    walk.extents[walk.rank] = extent;
    walk.strides[walk.rank++] = stride;
  };
  if (row_bytes > unit_bytes) add_axis(row_bytes / unit_bytes, 1, {});
  for (; !axes.empty(); axes.pop_back())
    add_axis(y.shape[axes.back()], x.strides[axes.back()] * element_bytes / unit_bytes, sources[axes.back()]);
  const bool has_constant = arguments.has(constant_input);
  if (!has_constant) unplaced.constant.data = tables.upload(gpu, Sources{constant_bits});
  return {[=, &gpu, tables = std::move(tables)](const Launch& launch) {
    RemapJob job = placed(unplaced, launch.inputs[0], launch.outputs[0]);
    if (has_constant) job.constant.data = launch.inputs[constant_input];
    gpu.queue(job, *launch.stream);
  }};
}

Task bind_pad(Gpu& gpu, const Pad& op, const BindArguments& arguments) {
  const Shape& x = arguments.inputs[0].shape;
  const Shape& y = arguments.outputs[0].shape;
  std::vector<TensorView> outputs = views_of(arguments.outputs);
  const Interior interior = op.interior(Evaluation(views_of(arguments.inputs), outputs));
  std::vector<Sources> sources(y.size());
  for (size_t axis = 0; axis < y.size(); ++axis) {
    const int64_t covered = interior.shape[axis];
    if (covered == x[axis] && covered == y[axis]) continue;
    for (int64_t position = -interior.first[axis]; position < y[axis] - interior.first[axis]; ++position) {
      const bool is_inside = position >= 0 && position < covered;
      sources[axis].push_back(is_inside ? interior.source[axis] + position
                              : op.mode == Pad::Mode::kConstant
                                  ? kNoSource
                                  : interior.source[axis] + op.mirrored(position, covered));
    }
  }
  return bind_remap(gpu, arguments, sources, 0, Pad::kValue);
}

struct ResizeTable {
  size_t index;  // Of its axis.
  ResizeAxis axis;
  Sources sources;
  std::vector<double> weights;
};

// For the axes that change. Those that shrink come first, so that nothing in between is larger than both ends.
std::vector<ResizeTable> tables_of(const Resize& op, std::vector<double> roi, const BindArguments& arguments) {
  std::vector<TensorView> inputs = views_of(arguments.inputs);
  std::vector<TensorView> outputs = views_of(arguments.outputs);
  if (!roi.empty()) inputs[Resize::kRoi] = {DType::kFloat64, {std::ssize(roi)}, roi.data()};
  std::vector<ResizeTable> tables;
  for (size_t index = outputs[0].rank(); index-- > 0;) {
    const ResizeAxis axis = op.resolve(Evaluation(inputs, outputs), index);
    if (axis.is_identity) continue;
    const int64_t entries = checked_mul(axis.output_extent, axis.taps);
    ResizeTable table{index, axis, Sources(entries), std::vector<double>(entries)};
    op.tabulate(axis, table.sources, table.weights);
    tables.push_back(std::move(table));
  }
  std::stable_partition(tables.begin(), tables.end(),
                        [](const ResizeTable& table) { return table.axis.output_extent <= table.axis.input_extent; });
  return tables;
}

// One pass for each axis, with float32 between them.
Task bind_blend(Gpu& gpu, const Resize& op, const std::vector<ResizeTable>& axes, const BindArguments& arguments) {
  Operand from = arguments.inputs[0];
  Tables tables;
  Workspace workspace;
  std::vector<BlendJob> passes;
  std::vector<size_t> offsets;  // Of each result but the last.
  for (const auto& [index, axis, sources, weights] : axes) {
    const bool is_last = index == axes.back().index;
    Operand to{from, from.shape};
    to.dtype = is_last ? arguments.outputs[0].dtype : DType::kFloat32;
    to.shape[index] = axis.output_extent;
    to.strides = dense_strides(to.shape);
    const int64_t inner = array_of(to).strides[index];
    const bool is_wide = inner % kLanes == 0 && array_of(from).is_aligned;
    passes.push_back({{to.shape.product(), is_wide},
                      axis.input_extent,
                      axis.output_extent,
                      inner,
                      axis.taps,
                      tables.upload(gpu, sources),
                      tables.upload(gpu, std::vector<float>(weights.begin(), weights.end())),
                      op.antialias,
                      op.extrapolation_value,
                      {from.dtype},
                      {to.dtype}});
    if (!is_last) offsets.push_back(workspace.reserve(to.dtype, to.shape));
    from = to;
  }
  return {[=, &gpu, tables = std::move(tables)](const Launch& launch) {
            void* x = launch.inputs[0];
            for (size_t i = 0; i < passes.size(); ++i) {
              void* y = i < offsets.size() ? Workspace::at(launch.workspace, offsets[i]) : launch.outputs[0];
              gpu.queue(placed(passes[i], x, y), *launch.stream);
              x = y;
            }
          },
          workspace.bytes()};
}

Task bind_resize(Gpu& gpu, const Resize& op, const std::vector<double>& roi, const BindArguments& arguments) {
  const std::vector<ResizeTable> axes = tables_of(op, roi, arguments);
  if (op.mode != Resize::Mode::kNearest && !axes.empty()) return bind_blend(gpu, op, axes, arguments);
  std::vector<Sources> sources(arguments.outputs[0].shape.size());
  for (const ResizeTable& table : axes) sources[table.index] = table.sources;
  int64_t constant_bits = 0;
  convert(DType::kFloat32, &op.extrapolation_value, arguments.outputs[0].dtype, &constant_bits, 1);
  return bind_remap(gpu, arguments, sources, constant_bits);
}

void offer_resize(const Offering& offering, const Resize& op) {
  const Node& node = offering.node;
  if (op.mode != Resize::Mode::kNearest && !is_kernel_float(node.output()->dtype()))
    return offering.offers.decline("resize", "blends only float32, float16 and bfloat16");
  std::vector<double> roi;
  if (op.coordinates == Resize::Coordinates::kTfCrop) {
    const Tensor& region = node.input(Resize::kRoi)->fact.constant;
    if (!region) return offering.offers.decline("resize", "crops only to a constant region");
    roi = to_vector<double>(region);
  }
  for (const Layout& layout : offering.layouts()) {
    Signature signature = offering.signature("resize", layout);
    if (node.input(Resize::kRoi) != nullptr) signature.inputs[Resize::kRoi].is_read = false;
    offering.add(std::move(signature), std::bind_front(bind_resize, std::ref(offering.gpu), op, roi));
  }
}

}  // namespace

void offer_resampling(const Offering& offering) {
  if (const auto* op = offering.node.op_if<Resize>()) offer_resize(offering, *op);
  if (const auto* op = offering.node.op_if<Pad>()) {
    for (const Layout& layout : offering.layouts())
      offering.add(offering.signature("pad", layout), std::bind_front(bind_pad, std::ref(offering.gpu), *op));
  }
}

}  // namespace fractile::cuda
