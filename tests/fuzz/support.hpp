#pragma once

#include <cstdint>
#include <string_view>

#include "base/function_ref.hpp"

namespace fractile::fuzz {

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// An Error is a right answer to bad input, unless it is an internal one. That, and any other exception, aborts.
void allow_refusal(FunctionRef<void()> body);

// Loads a model or a plan, explains it, and runs it at two sizes of its open dimensions.
void load_and_run(std::string_view bytes, const char* target);

}  // namespace fractile::fuzz
