#include <array>
#include <cstring>

#include "base/io/checksum.hpp"
#include "fractile/fractile.hpp"
#include "support.hpp"

namespace fractile {
namespace {

// Mends the checksum of the metadata, which would turn nearly every mutation of it away.
void reseal(std::string& plan) {
  std::array<std::uint64_t, 5> header{};  // See docs/plans.md.
  auto& [magic, format_version, offset, bytes, sum] = header;
  if (plan.size() < sizeof(header)) return;
  std::memcpy(header.data(), plan.data(), sizeof(header));
  if (offset > plan.size()) return;
  bytes = plan.size() - offset;
  sum = checksum(std::string_view(plan).substr(offset));
  std::memcpy(plan.data(), header.data(), sizeof(header));
}

}  // namespace
}  // namespace fractile

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fractile;
  std::string plan(fuzz::as_text(data, size));
  fuzz::load_and_run(plan, "");
  reseal(plan);
  fuzz::load_and_run(plan, "");
  return 0;
}
