#include "support.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fractile;
  for (const char* target : {"cpu", "generic"}) fuzz::load_and_run(fuzz::as_text(data, size), target);
  return 0;
}
