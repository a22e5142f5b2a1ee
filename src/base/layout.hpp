#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "fractile/format.hpp"

namespace fractile {

struct FormatRow;  // A row of the table in base/format_table.hpp.

// How a tensor's elements are arranged in memory, whatever its extents. The default is plain row-major order.
class Layout {
 public:
  Layout() = default;
  // [N, spatial..., C]
  static Layout channels_last();
  // [N, C / c0, spatial..., c0]
  static Layout blocked(int64_t c0);
  // An Ascend format, for elements of `dtype`. ND, NCHW, NCDHW and DefaultFormat all give the plain layout.
  static Layout named(std::string_view name, DType dtype, const LayoutOptions& options = {});

  bool is_plain() const { return format_ == nullptr; }
  // The size of the channel block, or 1 if there is none.
  int64_t c0() const { return c0_; }
  // The extents of the stored array, padding included. Throws if a tensor of that shape cannot have this layout.
  Shape physical_shape(const Shape& logical) const;

  friend bool operator==(const Layout& a, const Layout& b) = default;
  friend std::string to_string(const Layout& layout);

 private:
  friend class Placement;

  const FormatRow* format_ = nullptr;
  std::int32_t c0_ = 1;
  std::int32_t groups_ = 1;
  std::int32_t input_size_ = 0;
  std::int32_t hidden_size_ = 0;
  std::uint32_t reshape_axes_ = 0;  // Bit i is set if reshape_type names the format's axis i.
};

// Whether both layouts give a tensor of this shape the same size and put each element in the same place. It may
// miss a coincidence between irregular formats.
bool same_bytes(const Shape& logical, const Layout& a, const Layout& b);

}  // namespace fractile
