#include <array>
#include <cstring>

#include "base/io/checksum.hpp"
#include "base/platform/build_id.hpp"
#include "fractile/fractile.hpp"
#include "support.hpp"

namespace fractile {
namespace {

// Claims the plan for this build, and mends its metadata's checksum, which would turn nearly every mutation away.
void reseal(std::string& plan) {
  const std::string build_key = "\"build\":\"" + version() + " (";
  const std::string id = build_id();
  if (const size_t at = plan.rfind(build_key); at != std::string::npos)
    plan.replace(at + build_key.size(), id.size(), id);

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
