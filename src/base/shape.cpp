#include "base/shape.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace fractile {
namespace {

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr int64_t kMostBytes = int64_t{1} << 19;  // A valid model that is merely large is no finding.
#else
constexpr int64_t kMostBytes = limits::kTensorBytes;
#endif

void require_rank(size_t rank, size_t limit) {
  if (rank > limit) throw unsupported("a tensor has {} axes, and the limit is {}", rank, limits::kRank);
}

}  // namespace

Shape::Shape(const int64_t* first, const int64_t* last) : size_(last - first) {
  require_rank(size_, kCapacity);
  std::copy(first, last, begin());
}

Shape Shape::filled(size_t rank, int64_t value) {
  require_rank(rank, kCapacity);
  Shape shape;
  shape.size_ = rank;
  std::fill(shape.begin(), shape.end(), value);
  return shape;
}

void Shape::push_back(int64_t value) {
  require_rank(size_ + 1, kCapacity);
  values_[size_++] = value;
}

void Shape::insert(size_t axis, int64_t value) {
  push_back(value);
  std::rotate(begin() + axis, end() - 1, end());
}

void Shape::erase(size_t axis) {
  std::copy(begin() + axis + 1, end(), begin() + axis);
  --size_;
}

Shape Shape::slice(size_t first, size_t last) const {
  last = std::min(last, size_);
  return {begin() + std::min(first, last), begin() + last};
}

int64_t Shape::product(size_t first, size_t last) const {
  int64_t product = 1;
  for (size_t axis = first; axis < std::min(last, size_); ++axis) product = checked_mul(product, values_[axis]);
  return product;
}

bool operator==(const Shape& a, const Shape& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

std::string to_string(const Shape& shape) { return text("[{}]", join(shape, ",")); }

Shape dense_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = checked_mul(stride, shape[axis]);
  }
  return strides;
}

bool is_dense(const Shape& shape, const Shape& strides) {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return shape.product() == 0;
    stride *= shape[axis];
  }
  return true;
}

Shape broadcast_strides(const Shape& shape, const Shape& strides, size_t rank) {
  FRACTILE_ASSERT(shape.size() <= rank);
  Shape result = Shape::filled(rank, 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result[rank - shape.size() + axis] = strides[axis];
  }
  return result;
}

bool next_index(Shape& index, const Shape& shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

int64_t offset_of(const Shape& index, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw invalid_model("a size overflows: {} + {}", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw invalid_model("a size overflows: {} * {}", a, b);
  return product;
}

size_t checked_bytes(const Shape& shape, size_t element_bytes) {
  require_rank(shape.size(), limits::kRank);
  // Zeros are set aside so that no product of extents can overflow later, even for an empty tensor.
  auto bytes = static_cast<int64_t>(element_bytes);
  bool is_empty = false;
  for (int64_t extent : shape) {
    if (extent < 0) throw invalid_model("the shape {} has a negative extent", shape);
    is_empty |= extent == 0;
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes) || bytes > kMostBytes) {
      throw unsupported("a tensor of shape {} is past the limit of {} GiB", shape, limits::kTensorBytes >> 30);
    }
  }
  return is_empty ? 0 : bytes;
}

}  // namespace fractile
