#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace fractile {
namespace detail {

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

template <class... Args>
std::string format_printables(std::string_view format, const Args&... args) {
  return fmt::vformat(format, fmt::make_format_args(args...));
}

}  // namespace detail

// fmt::format that also takes any type with a to_string() of its own.
template <class... Args>
std::string text(std::string_view format, const Args&... args) {
  return detail::format_printables(format, detail::printable(args)...);
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += text("{}", item);
    first = false;
  }
  return joined;
}

}  // namespace fractile
