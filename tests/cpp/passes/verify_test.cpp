#include "ir/verify.hpp"

#include "harness.hpp"
#include "ops/registry.hpp"

namespace fractile::testing {
namespace {

class Verifier : public ::testing::Test {
 protected:
  // Through verify_after(), so that these tests also fail if the harness has not switched it on.
  void expect_refused(std::string_view reason) const {
    try {
      verify_after("faulty", *graph);
      ADD_FAILURE() << "the verifier accepted the graph";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kRuntime);
      EXPECT_TRUE(std::string(error.what()).starts_with("the graph is broken after the pass faulty"));
      EXPECT_NE(std::string(error.what()).find(reason), std::string::npos) << error.what();
    }
  }

  std::unique_ptr<Graph> graph = parse("graph(%x: f32[N,3]) {\n %a = Exp(%x)\n %y = Add(%a, %x)\n return %y\n }");
  Node& exp = graph->nodes().front();
  Node& add = graph->nodes().back();
};

TEST_F(Verifier, AcceptsASoundGraph) { EXPECT_NO_THROW(verify(*graph)); }

TEST_F(Verifier, RefusesAReadBeforeTheWrite) {
  graph->set_input(exp, 0, add.output());
  expect_refused("\"y\" is read before it is made");
}

TEST_F(Verifier, RefusesAWrongUse) {
  const_cast<Use&>(exp.output()->uses()[0]).index = 1;
  expect_refused("the uses of \"a\" are not its readers");
}

TEST_F(Verifier, RefusesAMissingInput) {
  graph->set_input(add, 1, nullptr);
  expect_refused("input 1 is required");
}

TEST_F(Verifier, RefusesAWrongDtype) {
  add.output()->fact.dtype = DType::kFloat16;
  expect_refused("output 0 is f16[N,3], but inference gives f32[N,3]");
}

TEST_F(Verifier, RefusesAWrongExtent) {
  add.output()->fact.shape->back() = 4;
  expect_refused("output 0 is f32[N,4], but inference gives f32[N,3]");
}

TEST(Registry, RefusesASecondEntryOfOneName) {
  OpRegistry ops = builtin_ops();
  EXPECT_THROW(ops.add("Relu", [] { return nullptr; }), Error);
  EXPECT_EQ(ops.create("Relu")->name(), "Relu");
}

}  // namespace
}  // namespace fractile::testing
