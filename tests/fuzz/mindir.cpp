#include "support.hpp"

// A MindIR file's meaning lies in how its nodes refer to each other, so this goes on to compile and run it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fractile;
  fuzz::load_and_run(fuzz::as_text(data, size), "generic");
  return 0;
}
