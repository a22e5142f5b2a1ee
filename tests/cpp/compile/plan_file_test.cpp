#include "compile/plan_file/plan_file.hpp"

#include <gtest/gtest.h>

#include <array>

#include "base/expect_error.hpp"
#include "base/io/checksum.hpp"

namespace fractile {
namespace {

// A plan of nothing but metadata, whose checksum is right.
void open_with(const std::string& metadata) {
  constexpr std::uint64_t kHeaderBytes = 40;
  const std::array<std::uint64_t, 4> header{kPlanVersion, kHeaderBytes, metadata.size(), checksum(metadata)};
  const std::string bytes =
      "\211FRPLAN\n" + std::string(reinterpret_cast<const char*>(header.data()), sizeof(header)) + metadata;
  const PlanFile plan({bytes}, {.verifies = false});
}

TEST(PlanFile, RefusesMetadataThatWouldOverflowAnIntegerOrTheStack) {
  expect_error([] { open_with(R"({"options": {}, "model": {"offset": 2.5e85, "bytes": 0}})"); }, "out of range",
               ErrorKind::kInvalidModel);
  expect_error([] { open_with(R"({"options": )" + std::string(1 << 20, '[') + std::string(1 << 20, ']') + "}"); },
               "nests", ErrorKind::kInvalidModel);
}

}  // namespace
}  // namespace fractile
