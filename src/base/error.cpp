#include "base/error.hpp"

namespace fractile {

Error within(std::string_view context, const Error& error) {
  return {error.kind(), text("{}: {}", context, error.what())};
}

void fail_assertion(const char* condition, const char* file, int line) {
  throw Error(ErrorKind::kRuntime, text("internal error: {} does not hold at {}:{}", condition, file, line));
}

}  // namespace fractile
