#pragma once

#include <type_traits>

#include "backends/cuda/jobs/access.hpp"

// A thread takes eight elements at a time, so that it can load and store 16 bytes at once.
namespace fractile::cuda {

inline constexpr int kVectorBytes = 16;
inline constexpr int kLanes = 8;

template <class T, int kCount = kLanes>
struct alignas(sizeof(T) * kCount < kVectorBytes ? sizeof(T) * kCount : kVectorBytes) Lanes {
  T values[kCount];

  FRACTILE_ANYWHERE T operator[](int i) const { return values[i]; }
};
using Floats = Lanes<float>;

template <int kCount = kLanes, class Make>
FRACTILE_ANYWHERE auto each(Make make) {
  Lanes<decltype(make(0)), kCount> lanes;
  FRACTILE_UNROLLED
  for (int i = 0; i < kCount; ++i) lanes.values[i] = make(i);
  return lanes;
}

// The address must be aligned as the lanes are.
template <int kCount, class T>
FRACTILE_ANYWHERE Lanes<T, kCount> load_lanes(const T* from) {
  return *reinterpret_cast<const Lanes<T, kCount>*>(from);
}
template <class T, int kCount>
FRACTILE_ANYWHERE void store_lanes(T* to, const Lanes<T, kCount>& lanes) {
  *reinterpret_cast<Lanes<T, kCount>*>(to) = lanes;
}

template <int kCount>
FRACTILE_ANYWHERE Lanes<float, kCount> widen(DType dtype, const Lanes<std::uint16_t, kCount>& bits) {
  if (dtype == DType::kFloat16) return each<kCount>([&](int i) { return widen(DType::kFloat16, bits[i]); });
  return each<kCount>([&](int i) { return widen(DType::kBFloat16, bits[i]); });
}
template <int kCount>
FRACTILE_ANYWHERE Lanes<std::uint16_t, kCount> narrow(DType dtype, const Lanes<float, kCount>& values) {
  if (dtype == DType::kFloat16) return each<kCount>([&](int i) { return narrow(DType::kFloat16, values[i]); });
  return each<kCount>([&](int i) { return narrow(DType::kBFloat16, values[i]); });
}

// For floats that are known to be aligned.
template <int kCount>
FRACTILE_ANYWHERE Lanes<float, kCount> load_aligned(const Elements& x, int64_t offset) {
  if (x.dtype == DType::kFloat32) return load_lanes<kCount>(&x.at<float>(offset));
  return widen(x.dtype, load_lanes<kCount>(&x.at<std::uint16_t>(offset)));
}
template <int kCount>
FRACTILE_ANYWHERE void store_aligned(const Elements& y, int64_t offset, const Lanes<float, kCount>& values) {
  if (y.dtype == DType::kFloat32) return store_lanes(&y.at<float>(offset), values);
  store_lanes(&y.at<std::uint16_t>(offset), narrow(y.dtype, values));
}

// A job whose run<kCount>(first) computes that many elements: kLanes if it is wide, and otherwise one.
struct AlignedJob {
  int64_t count;
  bool is_wide;  // Each kLanes elements are then computed alike, from operands that lie side by side and are aligned.
};

// Consecutive indices: kLanes of them, or fewer at the end. The other lanes are never stored.
struct Piece {
  int64_t first;
  int count;
};

FRACTILE_ANYWHERE Piece piece_at(int64_t first, int64_t end) {
  return {first, end - first < kLanes ? static_cast<int>(end - first) : kLanes};
}

// One line of a tensor, or all of a view. A piece of it moves in vectors if it is whole, contiguous and aligned.
class Line {
 public:
  FRACTILE_ANYWHERE explicit Line(const View& view) : elements_(view), walk_(view.walk) {}
  FRACTILE_ANYWHERE Line(const Lines& lines, int64_t line)
      : elements_(lines), walk_(lines.along), start_(lines.across.offset(line)) {}

  // T has the size of the elements.
  template <class T>
  FRACTILE_ANYWHERE Lanes<T> read_bits(Piece piece) const {
    const Walk::Run run = walk_.run_from(piece.first);
    const T* first = &elements_.at<T>(start_ + run.offset);
    if (is_wide(first, run)) return load_lanes<kLanes>(first);
    if (walk_.strides[0] == 0 && run.length >= piece.count) return each([value = *first](int) { return value; });
    return read_each(&elements_.at<T>(start_), walk_, piece, run);
  }

  template <class T>
  FRACTILE_ANYWHERE void write_bits(Piece piece, const Lanes<T>& values) const {
    const Walk::Run run = walk_.run_from(piece.first);
    T* first = &elements_.at<T>(start_ + run.offset);
    is_wide(first, run) ? store_lanes(first, values) : write_each(&elements_.at<T>(start_), walk_, piece, run, values);
  }

  // These are for floats.
  FRACTILE_ANYWHERE Floats read(Piece piece) const {
    if (elements_.dtype == DType::kFloat32) return read_bits<float>(piece);
    return widen(elements_.dtype, read_bits<std::uint16_t>(piece));
  }
  FRACTILE_ANYWHERE Floats read_or_zero(Piece piece) const { return is_present() ? read(piece) : Floats(); }
  FRACTILE_ANYWHERE float at_or_zero(int64_t i) const {
    return is_present() ? elements_.real(start_ + walk_.offset(i)) : 0;
  }
  FRACTILE_ANYWHERE void write(Piece piece, const Floats& values) const {
    if (elements_.dtype == DType::kFloat32) return write_bits(piece, values);
    write_bits(piece, narrow(elements_.dtype, values));
  }

  // Reads integers and bool as int64_t or float, and floats as float.
  template <class T>
  FRACTILE_ANYWHERE Lanes<T> read_as(Piece piece) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_kernel_float(elements_.dtype)) return read(piece);
    }
    if (elements_.dtype == DType::kInt64) return converted<T>(read_bits<int64_t>(piece));
    if (elements_.dtype == DType::kInt32) return converted<T>(read_bits<std::int32_t>(piece));
    const Lanes<std::uint8_t> bytes = read_bits<std::uint8_t>(piece);
    return converted<T>(elements_.dtype == DType::kBool ? truths_of(bytes) : bytes);
  }

  // Writes floats to floats or bool, and int64_t to bool or to integers, which wrap around.
  template <class T>
  FRACTILE_ANYWHERE void write_any(Piece piece, const Lanes<T>& values) const {
    if (elements_.dtype == DType::kBool) return write_bits(piece, truths_of(values));
    if constexpr (std::is_same_v<T, float>) {
      write(piece, values);
    } else {
      if (elements_.dtype == DType::kInt64) return write_bits(piece, values);
      if (elements_.dtype == DType::kInt32) return write_bits(piece, converted<std::int32_t>(values));
      write_bits(piece, converted<std::uint8_t>(values));
    }
  }

 private:
  FRACTILE_ANYWHERE bool is_present() const { return elements_.data != nullptr; }

  template <class T>
  FRACTILE_ANYWHERE bool is_wide(const T* first, Walk::Run run) const {
    return walk_.strides[0] == 1 && run.length >= kLanes &&
           reinterpret_cast<std::uintptr_t>(first) % alignof(Lanes<T>) == 0;
  }

  template <class T, class From>
  FRACTILE_ANYWHERE static Lanes<T> converted(const Lanes<From>& values) {
    return each([&](int i) { return static_cast<T>(values[i]); });
  }
  template <class T>
  FRACTILE_ANYWHERE static Lanes<std::uint8_t> truths_of(const Lanes<T>& values) {
    return each([&](int i) -> std::uint8_t { return values[i] != 0; });
  }

  FRACTILE_CALLED static int64_t offset_past_run(const Walk& walk, int64_t index) { return walk.offset(index); }
  FRACTILE_ANYWHERE static int64_t offset_of_lane(const Walk& walk, Piece piece, Walk::Run run, int i) {
    return i < run.length ? run.offset + i * walk.strides[0] : offset_past_run(walk, piece.first + i);
  }

  template <class T>
  FRACTILE_CALLED static Lanes<T> read_each(const T* start, const Walk& walk, Piece piece, Walk::Run run) {
    return each([&](int i) { return i < piece.count ? start[offset_of_lane(walk, piece, run, i)] : T(); });
  }
  template <class T>
  FRACTILE_CALLED static void write_each(T* start, const Walk& walk, Piece piece, Walk::Run run, Lanes<T> values) {
    FRACTILE_UNROLLED
    for (int i = 0; i < kLanes; ++i) {
      if (i < piece.count) start[offset_of_lane(walk, piece, run, i)] = values[i];
    }
  }

  const Elements& elements_;
  const Walk& walk_;
  int64_t start_ = 0;
};

}  // namespace fractile::cuda
