#include "backends/plugin/call.hpp"

#include <algorithm>

namespace fractile::plugin {
namespace {

static_assert(Shape::kCapacity <= FRACTILE_PLUGIN_MAX_RANK);

// They are far from zero and far apart, so that careless sums and multiples of one are negative and match no other.
int64_t open_extent_code(size_t index) { return -(int64_t{1} << 30) - static_cast<int64_t>(index) * 65'537; }

FractilePluginShape c_shape(const Shape& shape) {
  FractilePluginShape result{static_cast<std::int32_t>(shape.size()), {}};
  std::ranges::copy(shape, result.extents);
  return result;
}

std::optional<FractilePluginAttribute> c_attribute(const Attribute& a) {
  const char* name = a.name.c_str();
  switch (a.kind) {
    case Attribute::Kind::kInt:
      return {{name, FRACTILE_PLUGIN_INT, 1, a.ints.data()}};
    case Attribute::Kind::kInts:
      return {{name, FRACTILE_PLUGIN_INTS, a.ints.size(), a.ints.data()}};
    case Attribute::Kind::kFloat:
      return {{name, FRACTILE_PLUGIN_FLOAT, 1, nullptr, a.floats.data()}};
    case Attribute::Kind::kFloats:
      return {{name, FRACTILE_PLUGIN_FLOATS, a.floats.size(), nullptr, a.floats.data()}};
    case Attribute::Kind::kString:
      return {{name, FRACTILE_PLUGIN_STRING, a.strings[0].size(), nullptr, nullptr, a.strings[0].c_str()}};
    default:
      return std::nullopt;
  }
}

}  // namespace

Call::Call(const Op& op) : attributes_(attributes_of(op)) {
  for (const Attribute& attribute : attributes_) {
    if (const auto view = c_attribute(attribute)) attribute_views_.push_back(*view);
  }
}

int64_t Call::extent_of(const Dim& dim) {
  if (dim.is_constant()) return dim.value();
  const size_t index = std::find(open_extents_.begin(), open_extents_.end(), dim) - open_extents_.begin();
  if (index == open_extents_.size()) open_extents_.push_back(dim);
  return open_extent_code(index);
}

void Call::add(const Fact* fact) {
  if (fact == nullptr) return tensors_.push_back({});
  if (!fact->shape) throw NotKnown();
  Shape extents;
  for (const Dim& dim : *fact->shape) extents.push_back(extent_of(dim));
  tensors_.push_back({static_cast<std::int32_t>(fact->dtype), c_shape(extents)});
}

void Call::add(const Storage& storage, const Shape& shape) {
  tensors_.push_back(
      {static_cast<std::int32_t>(storage.dtype), c_shape(shape), c_shape(storage.layout.physical_shape(shape))});
}

FractilePluginNode Call::node(size_t input_count, size_t output_count) const {
  const FractilePluginTensor* outputs = tensors_.size() > input_count ? &tensors_[input_count] : nullptr;
  return {tensors_.data(), input_count, outputs, output_count, attribute_views_.data(), attribute_views_.size()};
}

Dims Call::dims_of(const FractilePluginShape& shape) const {
  if (shape.rank < 0 || shape.rank > static_cast<int>(limits::kRank)) {
    throw Error(ErrorKind::kRuntime, text("its shape rule gave rank {}: expected 0 to {}", shape.rank, limits::kRank));
  }
  Dims dims;
  for (int64_t extent : std::span(shape.extents, shape.rank)) {
    if (extent < 0 && open_extents_.empty()) {
      throw Error(ErrorKind::kRuntime, text("its shape rule gave extent {} for inputs whose shapes are known", extent));
    }
    dims.push_back(extent >= 0 ? Dim(extent) : Dim::unknown());
    for (size_t i = 0; i < open_extents_.size(); ++i) {
      if (extent == open_extent_code(i)) dims.back() = open_extents_[i];
    }
  }
  return dims;
}

}  // namespace fractile::plugin
