#include "base/io/npy.hpp"

#include "support.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fractile;
  fuzz::allow_refusal([&] { parse_npy(fuzz::as_text(data, size)); });
  return 0;
}
