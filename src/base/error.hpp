#pragma once

#include "base/text.hpp"
#include "fractile/error.hpp"

namespace fractile {

// A check states what it found; its callers add the node and the file with within().
template <class... Args>
Error invalid_model(std::string_view format, const Args&... args) {
  return {ErrorKind::kInvalidModel, text(format, args...)};
}
template <class... Args>
Error unsupported(std::string_view format, const Args&... args) {
  return {ErrorKind::kUnsupported, text(format, args...)};
}
template <class... Args>
Error invalid_argument(std::string_view format, const Args&... args) {
  return {ErrorKind::kInvalidArgument, text(format, args...)};
}

// The same error as "context: message".
Error within(std::string_view context, const Error& error);

[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);

}  // namespace fractile

// For invariants, never for input. It throws, so that a bug in Fractile does not end the host program.
#define FRACTILE_ASSERT(condition) \
  ((condition) ? static_cast<void>(0) : ::fractile::fail_assertion(#condition, __FILE_NAME__, __LINE__))
