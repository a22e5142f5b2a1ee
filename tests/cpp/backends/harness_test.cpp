#include "backends/harness.hpp"

#include <gtest/gtest-spi.h>

#include "backends/reference/reference.hpp"

namespace fractile {
namespace {

// Offers a Neg of a blocked [1, 3, 2] that is right until `fault` runs.
class FaultyProvider final : public Provider {
 public:
  using Fault = void (*)(float* x, float* y);
  static constexpr int kStoredElements = 8;

  explicit FaultyProvider(Fault fault) : fault_(fault) {}
  std::string_view name() const override { return "faulty"; }

  void offer(const Node& node, Offers& offers) const override {
    Signature signature = plain_signature(node, "neg");
    signature.inputs[0].layout = signature.outputs[0].layout = Layout::blocked(4);
    signature.kernel = make_kernel([fault = fault_](const BindArguments&) {
      return Task{[fault](const Launch& launch) {
        for (int i = 0; i < kStoredElements; ++i) launch.output<float>()[i] = -launch.input<float>(0)[i];
        fault(static_cast<float*>(launch.inputs[0]), launch.output<float>());
      }};
    });
    offers.add(std::move(signature));
  }

 private:
  Fault fault_;
};

std::string first_failure(FaultyProvider::Fault fault, const KernelCase& options = {}) {
  testing::TestPartResultArray failures;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(&failures);
    check_kernels(FaultyProvider(fault), "Neg(f32[1,3,2])", options);
  }
  return failures.size() > 0 ? failures.GetTestPartResult(0).message() : "";
}

TEST(Harness, FindsEachKindOfFault) {
  const auto expect_found = [](const char* message, const std::string& failure) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, failure);
  };
  EXPECT_EQ(first_failure([](float*, float*) {}), "");
  expect_found("other is not offered", first_failure([](float*, float*) {}, {.offers = {"other"}}));
  expect_found("element 0 of output 0", first_failure([](float*, float* y) { y[0] += 1e-4F; }));
  expect_found("the padding at element 3", first_failure([](float*, float* y) { y[3] = 1; }));
  expect_found("an input changed", first_failure([](float* x, float*) { x[0] = 2; }));
  expect_found("outside a buffer", first_failure([](float*, float* y) { y[-1] = 0; }));
  expect_found("allocates", first_failure([](float*, float* y) { y[3] = std::vector<float>(1)[0]; }));
}

TEST(Harness, ReadsBothFormsOfACase) {
  const auto generic = generic_provider();
  check_kernels(*generic, "Conv(f32[N,2,5,5], f32[4,2,3,3]{...}, _) {pads = [1,1,1,1]}", {.offers = {"reference"}});
  check_kernels(*generic, "Tile(i32[2,3], i64[2])", {.values = {{1, {2, 1}}}});
  check_kernels(*generic, "graph(%x: f32[7]) { %y = Mul(%x, %x) return %y }");
  EXPECT_TRUE(offers_for(*generic, "fractile.FusedMatMul(f32[2,3], f32[3,4]{...})").signatures.empty());
}

}  // namespace
}  // namespace fractile
