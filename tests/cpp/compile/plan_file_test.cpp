#include "compile/plan_file/plan_file.hpp"

#include <gtest/gtest.h>

#include <array>

#include "base/expect_error.hpp"
#include "base/io/checksum.hpp"
#include "kernels/gemm/low_precision/int4.hpp"

namespace fractile {
namespace {

// A plan of nothing but metadata, whose checksum is right.
void open_with(const std::string& metadata) {
  constexpr std::uint64_t kHeaderBytes = 40;
  const std::array<std::uint64_t, 4> header{kPlanVersion, kHeaderBytes, metadata.size(), checksum(metadata)};
  const std::string bytes =
      "\211FRPLAN\n" + std::string(reinterpret_cast<const char*>(header.data()), sizeof(header)) + metadata;
  read_plan({bytes});
}

TEST(PlanFile, RefusesMetadataThatWouldOverflowAnIntegerOrTheStack) {
  expect_error([] { open_with(R"({"options": {}, "model": {"offset": 2.5e85, "bytes": 0}})"); }, "out of range",
               ErrorKind::kInvalidModel);
  expect_error([] { open_with(R"({"options": )" + std::string(1 << 20, '[') + std::string(1 << 20, ']') + "}"); },
               "nests", ErrorKind::kInvalidModel);
}

TEST(PlanFile, RefusesANarrowedWeightWhoseArraysDoNotFitIt) {
  const auto write = [](int64_t channels, int64_t outputs) {
    const WeightFormula formula{
        {Encoding::Scheme::kBFloat16, DType::kBFloat16}, channels, 1, {{"w", outputs}}, std::vector<float>(20, 2)};
    PlanFile plan{{blob_of("model")}, {}, "{}"};
    plan.narrowed.emplace_back(new NarrowedWeight{formula, {zeros(DType::kBFloat16, {2, 1, 8, 16})}});
    std::string bytes;
    write_plan(plan, [&](std::string_view piece) { bytes += piece; });
    return blob_of(bytes);
  };
  const StandIns stand_ins = stand_ins_for(read_plan(write(8, 20)).narrowed);
  EXPECT_NE(stand_ins("w", DType::kFloat32, {20, 8}), nullptr);
  expect_error([&] { stand_ins("w", DType::kFloat32, {19, 8}); }, "does not fit", ErrorKind::kInvalidModel);
  expect_error([&] { read_plan(write(9, 20)); }, "wrong type or size", ErrorKind::kInvalidModel);
  expect_error([&] { read_plan(write(8, 21)); }, "wrong type or size", ErrorKind::kInvalidModel);
  expect_error([&] { read_plan(write(8, -1)); }, "out of range", ErrorKind::kInvalidModel);
}

TEST(PlanFile, RefusesInt4WhoseArraysOrCopiesDoNotFitIt) {
  const auto read = [](int block, int64_t channels, int64_t outputs, int64_t copied) {
    const WeightFormula formula{kernels::int4_blocks(block), channels, 1, {{"w", outputs}}};
    const EncodedWeight codes{
        zeros(DType::kUInt8, {20, 2, 32}), zeros(DType::kBFloat16, {20, 2}), {}, zeros(DType::kFloat32, {128})};
    PlanFile plan{{blob_of("model")}, {}, "{}"};
    plan.narrowed.emplace_back(new NarrowedWeight{formula, codes, {{"copy", copied}}});
    std::string bytes;
    write_plan(plan, [&](std::string_view piece) { bytes += piece; });
    return read_plan(blob_of(bytes));
  };
  EXPECT_EQ(read(64, 100, 20, 20).narrowed[0]->formula.multipliers, std::vector<float>(20, 1));
  expect_error([&] { read(32, 100, 20, 20); }, "wrong type or size", ErrorKind::kInvalidModel);
  expect_error([&] { read(64, 129, 20, 20); }, "wrong type or size", ErrorKind::kInvalidModel);
  expect_error([&] { read(64, 100, INT32_MAX, INT32_MAX); }, "wrong type or size", ErrorKind::kInvalidModel);
  expect_error([&] { read(64, 100, 20, 21); }, "a copy does not fit", ErrorKind::kInvalidModel);
}

}  // namespace
}  // namespace fractile
