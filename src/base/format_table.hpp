#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace fractile {

// The step that turns a tensor's index into one that order and blocks alone can place.
enum class IndexMap {
  kNone,
  kGroups,       // [N, C, ...] to [G, N, C, ...]: packs of groups, each laid along the diagonal of its N by C matrix.
  kTapsOfFour,   // [N, C, H, W] to [N, C]: the filter's taps side by side, four channels each.
  kGates,        // Each gate on the last axis is padded by itself.
  kGatesAndRows  // Likewise, and the rows for the hidden state start a new block.
};

// A layout, spelt with one capital per axis and "*" for any number of further axes.
struct FormatRow {
  std::string_view name;
  std::string_view logical;
  // The stored axes. "c" is a block of C0 from C, and "n" one of 16 from N; the capital then counts the blocks.
  // Letters in one word share a stored axis, and a repeated block holds its elements on the diagonal.
  std::string_view physical;
  IndexMap map = IndexMap::kNone;
  std::string_view mapped = logical;  // The axes after the index map.
  std::int64_t fixed_c0 = 0;

  bool has_any_rank() const { return logical.find('*') != std::string_view::npos; }
};

inline constexpr std::int64_t kFractalRows = 16;

inline constexpr FormatRow kPlainFormat{"plain", "*", "*"};
inline constexpr FormatRow kChannelsLastFormat{"NHWC", "NC*", "N * C"};
inline constexpr FormatRow kBlockedFormat{"nChw", "NC*", "N C * c"};

inline constexpr std::array<FormatRow, 12> kAscendFormats = {{
    {"NHWC", "NCHW", "N H W C"},
    {"HWCN", "NCHW", "H W C N"},
    {"NC1HWC0", "NCHW", "N C H W c"},
    {"NC1HWC0_C04", "NCHW", "N C H W c", IndexMap::kNone, "NCHW", 4},
    {"NDC1HWC0", "NCDHW", "N D C H W c"},
    {"FRACTAL_Z", "NCHW", "GCHW N n c", IndexMap::kGroups, "GNCHW"},
    {"FRACTAL_Z_3D", "NCDHW", "GDCHW N n c", IndexMap::kGroups, "GNCDHW"},
    {"FRACTAL_Z_C04", "NCHW", "C N n c", IndexMap::kTapsOfFour, "NC"},
    {"FRACTAL_NZ", "*NC", "* C N n c"},
    {"C1HWNCoC0", "NCHW", "C H W N c c"},
    {"ND_RNN_BIAS", "*C", "* Cc", IndexMap::kGates},
    {"FRACTAL_ZN_RNN", "*CN", "* C N n c", IndexMap::kGatesAndRows},
}};

struct LayoutOptions;
// Leaves out each option that the format called `other` takes and the one called `name` does not.
LayoutOptions without_options_of_other(LayoutOptions options, std::string_view name, std::string_view other);

}  // namespace fractile
