// Fused attention.
#include <algorithm>

#include "backends/cuda/offering.hpp"
#include "backends/cuda/product.hpp"
#include "ops/fused/fused.hpp"
#include "ops/llm/cached_attention.hpp"

namespace fractile::cuda {
namespace {

using enum FusedAttention::Input;

constexpr unsigned kKeyAxis = 1U << 3;

Array transposed(Array array, size_t a, size_t b) {
  std::swap(array.shape[a], array.shape[b]);
  std::swap(array.strides[a], array.strides[b]);
  return array;
}

// From [batch, heads, rows, columns] to [batch, kv_heads, sharers, rows, columns]. Keys and values repeat.
Array grouped(Array array, int64_t kv_heads, int64_t sharers) {
  const bool repeats = array.shape[1] == kv_heads;
  array.strides.insert(2, repeats ? 0 : array.strides[1]);
  if (!repeats) array.strides[1] *= sharers;
  array.shape[1] = kv_heads;
  array.shape.insert(2, sharers);
  return array;
}

// Two products and a softmax, with the scores in float32.
class StagedAttention {
 public:
  StagedAttention(Gpu& gpu, const FusedAttention& op, const DnnAttention& call, const BindArguments& arguments)
      : gpu_(gpu), has_mask_(arguments.has(kMask)), has_fill_(arguments.has(kFill)) {
    const int64_t kv_heads = call.key.shape[1];
    const auto group = [&](const Array& array) { return grouped(array, kv_heads, call.query.shape[1] / kv_heads); };
    Shape shape = call.query.shape;
    shape[3] = call.key.shape[2];
    const Array scores = dense_array(DType::kFloat32, shape);
    const Array weights = dense_array(call.y.dtype, shape);
    const Array mixed = dense_array(call.y.dtype, call.y.shape);
    scores_ = workspace_.reserve(scores.dtype, shape);
    weights_ = weights.dtype == scores.dtype ? scores_ : workspace_.reserve(weights.dtype, shape);
    mixed_ = workspace_.reserve(mixed.dtype, mixed.shape);
    score_.emplace(gpu, ProductProblem{group(call.query), group(transposed(call.key, 2, 3)), scores.dtype, op.scale});
    const auto lines_like_scores = [&](size_t input) {
      return arguments.has(input) ? lines_of(broadcast(array_of(arguments.inputs[input]), shape), kKeyAxis) : Lines();
    };
    softmax_ = {line_job(scores, weights, kKeyAxis),
                false,
                op.zero_masked_rows,
                op.zero_nan_weights,
                lines_like_scores(kMask),
                lines_like_scores(kFill)};
    mix_.emplace(gpu, ProductProblem{group(weights), group(call.value), mixed.dtype});
    interleave_ = copy_job(mixed, call.y);
    if (op.zero_masked_rows && (has_mask_ || has_fill_)) {
      Array values = group(call.value);
      values.shape.insert(3, shape[2]);
      values.strides.insert(3, 0);
      hide_values_ = {line_job(mixed, call.y, kKeyAxis), shape[3], softmax_.y, softmax_.fill,
                      lines_of(values, 1U << 4 | 1U << 5)};
    }
    rest_ = workspace_.reserve(std::max(score_->workspace_bytes(), mix_->workspace_bytes()));
  }

  size_t workspace_bytes() const { return workspace_.bytes(); }

  void operator()(const Launch& launch) const {
    const auto at = [&](size_t offset) { return Workspace::at(launch.workspace, offset); };
    Stream& stream = *launch.stream;
    score_->queue({launch.inputs[kQuery], launch.inputs[kKey], nullptr, nullptr, at(scores_)}, at(rest_), stream);
    SoftmaxJob softmax = placed(softmax_, at(scores_), at(weights_));
    softmax.mask.data = optional_input(launch, has_mask_, kMask);
    softmax.fill.data = optional_input(launch, has_fill_, kFill);
    gpu_.queue(softmax, stream);
    mix_->queue({at(weights_), launch.inputs[kValue], nullptr, nullptr, at(mixed_)}, at(rest_), stream);
    if (!hide_values_) return gpu_.queue(placed(interleave_, at(mixed_), launch.outputs[0]), stream);
    HiddenValuesJob last = placed(*hide_values_, at(mixed_), launch.outputs[0]);
    last.weights.data = at(weights_);
    last.fill.data = softmax.fill.data;
    last.values.data = launch.inputs[kValue];
    gpu_.queue(last, stream);
  }

 private:
  Gpu& gpu_;
  bool has_mask_;
  bool has_fill_;
  std::optional<Product> score_;
  SoftmaxJob softmax_{};
  std::optional<Product> mix_;
  CopyJob interleave_{};
  std::optional<HiddenValuesJob> hide_values_;  // In place of the plain copy.
  Workspace workspace_;
  size_t scores_;
  size_t weights_;
  size_t mixed_;
  size_t rest_;
};

// cuDNN reads rows in pieces of 16 bytes.
bool suits_dnn(const Array& array) {
  constexpr int64_t kPiece = 8;
  const Shape& strides = array.strides;
  return size_of(array.dtype) == 2 && array.shape.product() > 0 && array.shape[3] % kPiece == 0 && strides[3] == 1 &&
         std::all_of(strides.begin(), strides.end() - 1, [](int64_t step) { return step > 0 && step % kPiece == 0; });
}

Task bind_attention(Gpu& gpu, const FusedAttention& op, const BindArguments& arguments) {
  const DnnAttention call{array_of(arguments.inputs[kQuery]), array_of(arguments.inputs[kKey]),
                          array_of(arguments.inputs[kValue]), transposed(array_of(arguments.outputs[0]), 1, 2),
                          op.scale};
  if (call.key.shape[1] == 0 || call.query.shape[1] % call.key.shape[1] != 0)
    throw invalid_model("{} heads of queries cannot share {} of keys", call.query.shape[1], call.key.shape[1]);
  const StagedAttention staged(gpu, op, call, arguments);
  const bool is_plain = !arguments.has(kMask) && !arguments.has(kFill) && !op.zero_nan_weights;
  const bool suits = is_plain && suits_dnn(call.query) && suits_dnn(call.key) && suits_dnn(call.value);
  const std::shared_ptr<const LibraryCall> library = suits ? gpu.plan(call) : nullptr;
  if (!library) return {staged, staged.workspace_bytes()};
  return {[library, staged](const Launch& launch) {
            const LibraryCall::Tensors tensors{launch.inputs[kQuery], launch.inputs[kKey], launch.inputs[kValue],
                                               nullptr, launch.outputs[0]};
            if (!library->queue(tensors, launch.workspace, *launch.stream)) staged(launch);
          },
          std::max(library->workspace_bytes(), staged.workspace_bytes())};
}

}  // namespace

void offer_attention(const Offering& offering) {
  if (offering.node.op_if<CachedAttention>() != nullptr) {
    // The GPU runs its parts, where the CPU would take it whole.
    offering.offers.is_closed = true;
    return;
  }
  const auto* op = offering.node.op_if<FusedAttention>();
  if (op == nullptr || !offering.requires_floats("attention")) return;
  Signature signature = offering.signature("attention");
  for (Port& port : signature.inputs) port.accepts = any_strides;
  offering.add(std::move(signature), std::bind_front(bind_attention, std::ref(offering.gpu), *op));
}

}  // namespace fractile::cuda
