// Fused attention.
#include <algorithm>

#include "backends/cuda/offering.hpp"
#include "backends/cuda/product.hpp"
#include "ops/fused/fused.hpp"
#include "ops/llm/cached_attention.hpp"

namespace fractile::cuda {
namespace {

using enum FusedAttention::Input;

// Each tensor is [batch, heads, rows, columns]. Masks have the shape of the scores.
constexpr size_t kBatchAxis = 0;
constexpr size_t kRowAxis = 2;
constexpr unsigned kColumns = 1U << 3;
constexpr size_t kResult = kFill + 1;
template <class T>
using PerTensor = std::array<T, kResult + 1>;
using Arrays = PerTensor<Array>;  // The dtype of an absent one is kUndefined.

// Queues the attention of one block.
struct Method {
  std::function<void(const PerTensor<void*>& tensors, void* workspace, Stream& stream)> queue;
  size_t workspace_bytes = 0;
  std::string fallback;
};

bool is_present(const Array& array) { return array.dtype != DType::kUndefined; }
bool is_masked(const Arrays& arrays) { return is_present(arrays[kMask]) || is_present(arrays[kFill]); }
Lines rows_of(const Array& array) { return is_present(array) ? lines_of(array, kColumns) : Lines(); }

Shape scores_shape(const Arrays& arrays) {
  const Shape& query = arrays[kQuery].shape;
  return {query[0], query[1], query[2], arrays[kKey].shape[2]};
}

// That of the scores, but 1 wherever both masks repeat.
Shape bias_shape(const Arrays& arrays) {
  Shape shape = scores_shape(arrays);
  for (size_t axis = 0; axis <= kRowAxis; ++axis) {
    const auto varies = [&](size_t input) { return is_present(arrays[input]) && arrays[input].strides[axis] != 0; };
    if (!varies(kMask) && !varies(kFill)) shape[axis] = 1;
  }
  return shape;
}

// From [batch, heads, rows, columns] to [batch, kv_heads, sharers, rows, columns]. Keys and values repeat.
Array grouped(Array array, const Arrays& arrays) {
  const int64_t kv_heads = arrays[kKey].shape[1];
  const int64_t sharers = arrays[kQuery].shape[1] / kv_heads;
  const bool repeats = array.shape[1] == kv_heads;
  array.strides.insert(2, repeats ? 0 : array.strides[1]);
  if (!repeats) array.strides[1] *= sharers;
  array.shape[1] = kv_heads;
  array.shape.insert(2, sharers);
  return array;
}

// Equal parts of the batch and of the queries, which are computed one after another, so that the memory for scores is
// bounded. The last part of an axis may overlap the one before.
class Blocks {
 public:
  // `held` is the shape of what the whole attention would hold.
  Blocks(const Arrays& whole, const Shape& held, int64_t most) : whole_(whole), block_(whole) {
    int64_t count = std::max<int64_t>(held[1] * held[3], 1);
    for (size_t axis : {kRowAxis, kBatchAxis}) {
      const int64_t parts = ceil_div(held[axis], std::max<int64_t>(most / count, 1));
      const int64_t extent = ceil_div(held[axis], parts);
      count *= extent;
      for (size_t i = 0; parts > 1 && i <= kResult; ++i) {
        if (!follows(i, axis)) continue;
        block_[i].shape[axis] = extent;
        block_[i].is_aligned &= stride_bytes(i, axis) % kVectorBytes == 0;
      }
    }
  }

  const Arrays& arrays() const { return block_; }

  Task task(Method method) const {
    return {[*this, queue = std::move(method.queue)](const Launch& launch) {
              const Shape& extents = block_[kQuery].shape;
              for (int64_t image = 0; image < whole_[kQuery].shape[kBatchAxis]; image += extents[kBatchAxis]) {
                for (int64_t row = 0; row < whole_[kQuery].shape[kRowAxis]; row += extents[kRowAxis])
                  queue(tensors_at(launch, image, row), launch.workspace, *launch.stream);
              }
            },
            method.workspace_bytes,
            {},
            {},
            std::move(method.fallback)};
  }

 private:
  bool follows(size_t i, size_t axis) const {
    return is_present(whole_[i]) && (axis == kBatchAxis || (i != kKey && i != kValue));
  }
  int64_t stride_bytes(size_t i, size_t axis) const {
    return whole_[i].strides[axis] * static_cast<int64_t>(size_of(whole_[i].dtype));
  }
  int64_t offset_bytes(size_t i, size_t axis, int64_t start) const {
    return std::min(start, whole_[i].shape[axis] - block_[i].shape[axis]) * stride_bytes(i, axis);
  }

  PerTensor<void*> tensors_at(const Launch& launch, int64_t image, int64_t row) const {
    PerTensor<void*> tensors{};
    for (size_t i = 0; i <= kResult; ++i) {
      if (!is_present(whole_[i]) || whole_[i].shape.product() == 0) continue;
      tensors[i] = static_cast<std::byte*>(i == kResult ? launch.outputs[0] : launch.inputs[i]) +
                   offset_bytes(i, kBatchAxis, image) + offset_bytes(i, kRowAxis, row);
    }
    return tensors;
  }

  Arrays whole_;
  Arrays block_;
};

// `given` is what the libraries write.
AttentionRepairJob repair_job(const FusedAttention& op, const Arrays& arrays, const Array& given) {
  const Shape& y = arrays[kResult].shape;
  const auto for_each_query = [&](size_t input) {
    Array array = grouped(arrays[input], arrays);
    array.shape.insert(3, y[2]);
    array.strides.insert(3, 0);
    return lines_of(array, 1U << 5);
  };
  return {.count = y.product(0, 3) * ceil_div(y[3], kLanes),
          .heads = y[1],
          .queries = y[2],
          .keys = arrays[kKey].shape[2],
          .head_size = arrays[kKey].shape[3],
          .value_size = y[3],
          .scale = op.scale,
          .zeroes_masked_rows = op.zero_masked_rows,
          .zeroes_nan_weights = op.zero_nan_weights,
          .x = rows_of(given),
          .y = rows_of(arrays[kResult]),
          .query = rows_of(arrays[kQuery]),
          .key = for_each_query(kKey),
          .value = for_each_query(kValue),
          .mask = rows_of(arrays[kMask]),
          .fill = rows_of(arrays[kFill])};
}

AttentionRepairJob with_tensors(AttentionRepairJob job, const PerTensor<void*>& tensors, void* given) {
  job.query.data = tensors[kQuery];
  job.key.data = tensors[kKey];
  job.value.data = tensors[kValue];
  job.mask.data = tensors[kMask];
  job.fill.data = tensors[kFill];
  return placed(job, given, tensors[kResult]);
}

// Two products and a softmax, with the scores in float32.
Method by_products(Gpu& gpu, const FusedAttention& op, DType factor_dtype, const Arrays& arrays) {
  const Array scores = dense_array(DType::kFloat32, scores_shape(arrays));
  const Array weights = dense_array(factor_dtype, scores.shape);
  const Array mixed = dense_array(arrays[kResult].dtype, arrays[kResult].shape);
  const Product score(gpu, {grouped(arrays[kQuery], arrays), grouped(transposed(arrays[kKey], 2, 3), arrays),
                            factor_dtype, scores.dtype, op.scale});
  const Product mix(gpu, {grouped(weights, arrays), grouped(arrays[kValue], arrays), factor_dtype, mixed.dtype});
  const SoftmaxJob softmax{line_job(scores, weights, kColumns),
                           false,
                           op.zero_masked_rows,
                           op.zero_nan_weights,
                           rows_of(arrays[kMask]),
                           rows_of(arrays[kFill])};
  // The second product brings in the NaN of values that should be ignored.
  const bool needs_repair = op.zero_masked_rows && is_masked(arrays);
  const AttentionRepairJob repair = repair_job(op, arrays, mixed);
  const CopyJob interleave = copy_job(mixed, arrays[kResult]);
  Workspace parts;
  const size_t scores_at = parts.reserve(scores.dtype, scores.shape);
  const size_t weights_at = weights.dtype == scores.dtype ? scores_at : parts.reserve(weights.dtype, weights.shape);
  const size_t mixed_at = parts.reserve(mixed.dtype, mixed.shape);
  const size_t rest_at = parts.reserve(std::max(score.workspace_bytes(), mix.workspace_bytes()));
  const auto queue = [=, &gpu](const PerTensor<void*>& tensors, void* workspace, Stream& stream) {
    const auto at = [&](size_t offset) { return Workspace::at(workspace, offset); };
    score.queue({tensors[kQuery], tensors[kKey], nullptr, nullptr, at(scores_at)}, at(rest_at), stream);
    SoftmaxJob job = placed(softmax, at(scores_at), at(weights_at));
    job.mask.data = tensors[kMask];
    job.fill.data = tensors[kFill];
    gpu.queue(job, stream);
    mix.queue({at(weights_at), tensors[kValue], nullptr, nullptr, at(mixed_at)}, at(rest_at), stream);
    gpu.queue(needs_repair ? Job(with_tensors(repair, tensors, at(mixed_at)))
                           : Job(placed(interleave, at(mixed_at), tensors[kResult])),
              stream);
  };
  return {queue, parts.bytes(), score.fallback().empty() ? mix.fallback() : score.fallback()};
}

// cuDNN reads rows in vectors, and checks even the strides that lead nowhere.
Array for_dnn(StagedCall& call, size_t tensor, Array array, DType dtype) {
  const Array dense = dense_array(dtype, array.shape);
  bool suits = array.is_aligned && array.dtype == dtype && array.strides[3] == 1;
  for (size_t axis = 0; axis <= kRowAxis; ++axis) {
    if (array.shape[axis] == 1) array.strides[axis] = dense.strides[axis];
    suits &= array.strides[axis] > 0 && array.strides[axis] % kLanes == 0;
  }
  return suits ? array : call.copy(tensor, array, dense);
}

// One call, which holds no scores. If cuDNN refuses it, the result has only a `fallback`, which says why.
Method by_dnn(Gpu& gpu, const FusedAttention& op, DType dtype, const Arrays& arrays) {
  if (arrays[kKey].shape[3] % kLanes != 0 || arrays[kValue].shape[3] % kLanes != 0)
    return {.fallback = text("cuDNN takes only heads whose size is a multiple of {}", kLanes)};
  const bool has_bias = is_masked(arrays);
  const bool widens = arrays[kResult].dtype != dtype;
  const Array given = widens ? dense_array(dtype, arrays[kResult].shape) : arrays[kResult];
  const Shape shape = bias_shape(arrays);
  Array bias = dense_array(DType::kFloat32, {shape[0], shape[1], shape[2], round_up(shape[3], kLanes)});
  Workspace parts;
  const size_t bias_at = has_bias ? parts.reserve(bias.dtype, bias.shape) : 0;
  bias.shape = shape;

  StagedCall call(gpu);
  const auto input = [&](size_t i) { return for_dnn(call, i, arrays[i], dtype); };
  if (!call.plan(DnnAttention{input(kQuery), input(kKey), input(kValue), given, op.scale,
                              has_bias ? std::optional(bias) : std::nullopt}))
    return {.fallback = call.refusal()};

  const auto mask_rows = [&](size_t i) { return rows_of({arrays[i].dtype, shape, arrays[i].strides}); };
  const BiasJob make_bias{{shape.product(0, 3), shape[3], mask_rows(kMask), rows_of(bias)}, mask_rows(kFill)};
  const Shape rows = given.shape.slice(0, 3);
  AttentionRepairJob repair = repair_job(op, arrays, given);
  std::ranges::copy(broadcast(dense_array(bias.dtype, shape.slice(0, 3)), rows).strides, repair.peak_strides);
  const bool needs_repair = has_bias || widens || op.zero_masked_rows || op.zero_nan_weights;
  const size_t peaks_at = parts.reserve(make_bias.count * sizeof(MaskPeaks));
  const size_t log_sums_at = parts.reserve(DType::kFloat32, rows);
  const size_t given_at = widens ? parts.reserve(dtype, given.shape) : 0;
  const size_t rest_at = parts.reserve(call.workspace_bytes());
  const auto queue = [=, &gpu](const PerTensor<void*>& tensors, void* workspace, Stream& stream) {
    const auto at = [&](size_t offset) { return Workspace::at(workspace, offset); };
    void* const y = widens ? at(given_at) : tensors[kResult];
    AttentionRepairJob last = with_tensors(repair, tensors, y);
    if (has_bias) {
      BiasJob first = placed(make_bias, tensors[kMask], at(bias_at));
      first.fill.data = tensors[kFill];
      last.peaks = first.peaks = static_cast<MaskPeaks*>(at(peaks_at));
      last.log_sums = static_cast<float*>(at(log_sums_at));
      gpu.queue(first, stream);
    }
    call.queue({tensors[kQuery], tensors[kKey], tensors[kValue], has_bias ? at(bias_at) : nullptr, y, at(log_sums_at)},
               at(rest_at), stream);
    if (needs_repair) gpu.queue(last, stream);
  };
  return {queue, parts.bytes()};
}

Task bind_attention(Gpu& gpu, const FusedAttention& op, DType factor_dtype, const BindArguments& arguments) {
  Arrays arrays;
  for (size_t i : {kQuery, kKey, kValue}) arrays[i] = array_of(arguments.inputs[i]);
  arrays[kResult] = transposed(array_of(arguments.outputs[0]), 1, 2);
  const Shape scores = scores_shape(arrays);
  for (size_t i : {kMask, kFill}) {
    if (arguments.has(i)) arrays[i] = broadcast(array_of(arguments.inputs[i]), scores);
  }
  const Shape& key = arrays[kKey].shape;
  if (key[1] == 0 || scores[1] % key[1] != 0)
    throw invalid_model("{} heads of queries cannot share {} of keys", scores[1], key[1]);

  // cuDNN would multiply float32 in TF32. PyTorch does not trust it with a single key, which is no work anyway.
  Method fused;
  if (factor_dtype != DType::kFloat32 && key[2] > 1 && key[3] > 0) {
    const Blocks blocks(arrays, bias_shape(arrays), gpu.most_scores());
    fused = by_dnn(gpu, op, factor_dtype, blocks.arrays());
    if (fused.queue) return blocks.task(fused);
  }
  const Blocks blocks(arrays, scores, gpu.most_scores());
  Method staged = by_products(gpu, op, factor_dtype, blocks.arrays());
  if (staged.fallback.empty() && !fused.fallback.empty())
    staged.fallback = text("two products and a softmax compute it, which is slower, since {}", fused.fallback);
  return blocks.task(staged);
}

}  // namespace

void offer_attention(const Offering& offering) {
  if (offering.node.op_if<CachedAttention>() != nullptr) {
    // The GPU runs its parts, where the CPU would take it whole. Taking it apart needs the ranks.
    const auto has_rank = [](const Value* input) { return input == nullptr || input->fact.shape.has_value(); };
    offering.offers.is_closed = std::ranges::all_of(offering.node.inputs(), has_rank);
    return;
  }
  const auto* op = offering.node.op_if<FusedAttention>();
  if (op == nullptr || !offering.requires_floats("attention")) return;
  Signature signature = offering.signature("attention");
  for (Port& port : signature.inputs) port.accepts = any_strides;
  const DType factor_dtype = offering.round_factors(signature);
  offering.add(std::move(signature), std::bind_front(bind_attention, std::ref(offering.gpu), *op, factor_dtype));
}

}  // namespace fractile::cuda
