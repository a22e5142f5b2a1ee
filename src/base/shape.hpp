#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "base/limits.hpp"

namespace fractile {

using std::int64_t;
using std::size_t;

// One integer per axis (extents, strides, an index), stored in place so that a run need not allocate.
class Shape {
 public:
  // A blocked layout has more axes than its tensor.
  static constexpr size_t kCapacity = limits::kRank + 4;

  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(values.begin(), values.end()) {}
  Shape(std::span<const int64_t> values) : Shape(values.data(), values.data() + values.size()) {}
  Shape(const std::vector<int64_t>& values) : Shape(std::span<const int64_t>(values)) {}
  Shape(const int64_t* first, const int64_t* last);
  static Shape filled(size_t rank, int64_t value);

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return values_.data(); }
  const int64_t* data() const { return values_.data(); }
  int64_t* begin() { return data(); }
  int64_t* end() { return data() + size_; }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  int64_t& operator[](size_t axis) { return values_[axis]; }
  int64_t operator[](size_t axis) const { return values_[axis]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }

  void push_back(int64_t value);
  void pop_back() { --size_; }
  void insert(size_t axis, int64_t value);
  void erase(size_t axis);
  // Axes [first, last), and their product. `last` is clamped to the rank.
  Shape slice(size_t first, size_t last = kCapacity) const;
  int64_t product(size_t first = 0, size_t last = kCapacity) const;

  friend bool operator==(const Shape& a, const Shape& b);

 private:
  std::array<int64_t, kCapacity> values_{};
  size_t size_ = 0;
};

std::string to_string(const Shape& shape);  // "[1,3,224,224]"

// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);
// Whether `strides` visit the elements as dense_strides() does. Axes of extent 1 may have any stride.
bool is_dense(const Shape& shape, const Shape& strides);
// The strides that read a tensor as if it were broadcast to `rank` axes: 0 where it repeats.
Shape broadcast_strides(const Shape& shape, const Shape& strides, size_t rank);
// Advances a row-major index, and returns false when it wraps around to zero.
bool next_index(Shape& index, const Shape& shape);
int64_t offset_of(const Shape& index, const Shape& strides);

// These throw on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);
// The size of a dense tensor. Throws for a negative extent, and past the limits on rank and size.
size_t checked_bytes(const Shape& shape, size_t element_bytes);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace fractile
