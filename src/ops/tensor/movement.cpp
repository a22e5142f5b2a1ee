#include "ops/tensor/movement.hpp"

#include "kernels/copy/strided_copy.hpp"
#include "ops/pieces.hpp"
#include "ops/rules.hpp"

namespace fractile {

std::optional<Dims> known_integers(const Inference& facts, size_t input) {
  require_integer(facts, input);
  const Fact& fact = facts.fact(input);
  return fact.constant || fact.values ? std::optional(facts.dims(input)) : std::nullopt;
}

size_t axis_list_length(const Inference& facts, size_t input) {
  require_integer(facts, input);
  if (facts.rank(input) > 1) throw invalid_model("input {} must be a list, but is {}", input, facts.fact(input));
  const size_t length = product(facts.shape(input)).value();
  if (length > limits::kRank) {
    throw unsupported("input {} lists {} axes, and the limit is {}", input, length, limits::kRank);
  }
  return length;
}

Shape listed_axes(const Inference& facts, size_t input, size_t count, size_t rank) {
  Shape axes;
  if (facts.has(input)) {
    require_element_count(facts, input, static_cast<int64_t>(count));
    axes = facts.ints(input);
  }
  while (axes.size() < count) axes.push_back(std::ssize(axes));
  resolve_axes(axes, rank);
  for (int64_t& axis : axes) axis = static_cast<int64_t>(resolve_axis(axis, rank));
  return axes;
}

Shape read_integers(const Evaluation& tensors, size_t input) {
  if (!tensors.has(input)) return {};
  const TensorView& list = tensors.input(input);
  Shape values = Shape::filled(list.size(), 0);
  convert(list.dtype, list.data, DType::kInt64, values.data(), list.size());
  return values;
}

Dims listed_shape(const Inference& facts, size_t input) {
  axis_list_length(facts, input);
  Dims shape = facts.dims(input);
  for (const Dim& extent : shape) {
    if (extent.is_constant() && extent.value() < 0) throw invalid_model("the shape {} has a negative extent", shape);
  }
  return shape;
}

Dims unknown_shape_like(const Inference& facts, size_t rank) {
  Dims like = facts.shape_of_rank(0, facts.fact(0).shape ? facts.rank(0) : rank);
  for (; like.size() > std::max<size_t>(rank, 1); like.erase(like.begin())) like[1] = like[0] * like[1];
  Dims shape(rank);
  for (size_t back = 1; back <= rank; ++back) {
    shape[rank - back] = Dim::unknown(back <= like.size() ? like[like.size() - back].typical() : 1);
  }
  return shape;
}

void copy_strided(const Shape& shape, DType dtype, const void* source, const Shape& source_strides, void* destination,
                  const Shape& destination_strides) {
  kernels::StridedCopy(shape, size_of(dtype), source_strides, destination_strides).run(source, destination);
}

void copy_elements(const TensorView& source, const TensorView& destination, Threads threads) {
  const size_t bytes = size_of(source.dtype);
  share(threads, source.size(), 1, [&](int64_t begin, int64_t end, int) {
    copy_bytes(destination.bytes() + begin * bytes, source.bytes() + begin * bytes, (end - begin) * bytes);
  });
}

void fill_with(const TensorView& tensor, const void* element, Threads threads) {
  static constexpr std::uint64_t kZero = 0;
  kernels::StridedCopy({tensor.size()}, size_of(tensor.dtype), {0}, {1}, threads)
      .run(element != nullptr ? element : &kZero, tensor.data);
}

}  // namespace fractile
