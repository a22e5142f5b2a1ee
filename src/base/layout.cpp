#include "base/layout.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "base/format_table.hpp"
#include "base/placement.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

constexpr int64_t kLargestC0 = 4096;
constexpr int64_t kLargestOption = std::numeric_limits<std::int32_t>::max();

const FormatRow& find_format(std::string_view name) {
  const std::string word = plain_word(name);
  if (word == "nd" || word == "nchw" || word == "ncdhw" || word == "defaultformat") return kPlainFormat;
  if (word == "fracz") name = "FRACTAL_Z";
  if (word == "fractal_zn_lstm") throw unsupported("the order of the elements in FRACTAL_ZN_LSTM is not published");
  std::vector<std::string_view> names = {"ND", "NCHW", "NCDHW"};
  for (const FormatRow& format : kAscendFormats) {
    if (same_word(format.name, name)) return format;
    names.push_back(format.name);
  }
  throw invalid_argument("unknown format \"{}\": expected one of {}", name, join(names));
}

bool takes_c0(const FormatRow& format) {
  return format.fixed_c0 == 0 && format.physical.find('c') != std::string_view::npos;
}

bool takes_groups(const FormatRow& format) { return format.map == IndexMap::kGroups; }
bool takes_reshape_type(const FormatRow& format) { return !format.has_any_rank(); }
bool is_recurrent(const FormatRow& format) {
  return format.map == IndexMap::kGates || format.map == IndexMap::kGatesAndRows;
}

int64_t default_c0(DType dtype) {
  if (dtype == DType::kInt4 || dtype == DType::kUInt4) return 64;
  return size_of(dtype) == 1 ? 32 : 16;
}

std::int32_t checked_option(std::string_view option, int64_t value, int64_t largest = kLargestOption) {
  if (value < 1 || value > largest) throw invalid_argument("{} is {}: expected 1 to {}", option, value, largest);
  return static_cast<std::int32_t>(value);
}

void refuse_foreign_options(std::string_view name, const FormatRow& format, const LayoutOptions& options) {
  const auto refuse_if = [&](bool is_foreign, std::string_view option) {
    if (is_foreign) throw invalid_argument("{} takes no {}", name, option);
  };
  refuse_if(options.groups != 1 && !takes_groups(format), "groups");
  refuse_if(options.c0 != 0 && !takes_c0(format), "c0");
  refuse_if(!options.reshape_type.empty() && !takes_reshape_type(format), "reshape_type");
  refuse_if(options.input_size != 0 && !is_recurrent(format), "input_size");
  refuse_if(options.hidden_size != 0 && !is_recurrent(format), "hidden_size");
}

std::uint32_t parse_reshape_type(std::string_view letters, const FormatRow& format) {
  std::uint32_t axes = 0;
  size_t next = 0;
  for (char letter : plain_word(letters)) {
    const size_t axis = plain_word(format.logical).find(letter, next);
    if (axis == std::string_view::npos) {
      throw invalid_argument("reshape_type is \"{}\": expected letters of {} in that order, without repeats", letters,
                             format.logical);
    }
    axes |= 1U << axis;
    next = axis + 1;
  }
  return axes;
}

}  // namespace

LayoutOptions without_options_of_other(LayoutOptions options, std::string_view name, std::string_view other) {
  const auto is_others = [&](bool (*takes)(const FormatRow&)) {
    return !takes(find_format(name)) &&
           (takes(find_format(other)) || (same_word(name, "ND") && !same_word(other, "ND")));
  };
  if (is_others(takes_groups)) options.groups = 1;
  if (is_others(takes_c0)) options.c0 = 0;
  if (is_others(takes_reshape_type)) options.reshape_type.clear();
  if (is_others(is_recurrent)) options.input_size = options.hidden_size = 0;
  return options;
}

Layout Layout::channels_last() {
  Layout layout;
  layout.format_ = &kChannelsLastFormat;
  return layout;
}

Layout Layout::blocked(int64_t c0) {
  Layout layout;
  layout.format_ = &kBlockedFormat;
  layout.c0_ = checked_option("c0", c0, kLargestC0);
  return layout;
}

Layout Layout::named(std::string_view name, DType dtype, const LayoutOptions& options) {
  const FormatRow& format = find_format(name);
  refuse_foreign_options(name, format, options);
  Layout layout;
  if (&format == &kPlainFormat) return layout;
  layout.format_ = &format;
  const int64_t c0 = options.c0 != 0 ? options.c0 : default_c0(dtype);
  layout.c0_ = checked_option("c0", takes_c0(format) ? c0 : std::max<int64_t>(format.fixed_c0, 1), kLargestC0);
  layout.groups_ = checked_option("groups", options.groups);
  layout.reshape_axes_ = parse_reshape_type(options.reshape_type, format);
  if (is_recurrent(format)) layout.hidden_size_ = checked_option("hidden_size", options.hidden_size);
  if (format.map == IndexMap::kGatesAndRows) {
    layout.input_size_ = checked_option("input_size", options.input_size);
    if (c0 != kFractalRows) {
      throw unsupported("the order of the elements in {} is published only for C0 = 16, and C0 is {}", name, c0);
    }
  }
  return layout;
}

Shape Layout::physical_shape(const Shape& logical) const {
  return is_plain() ? logical : Placement(*this, logical).physical_shape();
}

std::string to_string(const Layout& layout) {
  const FormatRow& format = layout.is_plain() ? kPlainFormat : *layout.format_;
  if (&format == &kBlockedFormat) return text("{}{}c", format.name, layout.c0_);
  std::vector<std::string> options;
  if (takes_c0(format) && layout.c0_ != 16) options.push_back(text("c0={}", layout.c0_));
  if (layout.groups_ != 1) options.push_back(text("groups={}", layout.groups_));
  if (layout.input_size_ != 0) options.push_back(text("input_size={}", layout.input_size_));
  if (layout.hidden_size_ != 0) options.push_back(text("hidden_size={}", layout.hidden_size_));
  if (layout.reshape_axes_ != 0) options.emplace_back("reshape_type=");
  for (size_t axis = 0; axis < format.logical.size(); ++axis) {
    if ((layout.reshape_axes_ >> axis & 1) != 0) options.back() += format.logical[axis];
  }
  return options.empty() ? std::string(format.name) : text("{}({})", format.name, join(options, ","));
}

bool same_bytes(const Shape& logical, const Layout& a, const Layout& b) {
  if (a == b) return true;
  const Placement first(a, logical);
  const Placement second(b, logical);
  if (first.size() != second.size()) return false;
  if (first.size() == 0) return true;
  if (!first.is_regular() || !second.is_regular()) return false;
  for (size_t axis = 0; axis < logical.size(); ++axis) {
    if (first.logical_axis(axis) != second.logical_axis(axis)) return false;
  }
  return true;
}

}  // namespace fractile
