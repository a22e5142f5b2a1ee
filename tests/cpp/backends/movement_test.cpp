#include "backends/cpu/cpu.hpp"
#include "backends/harness.hpp"

namespace fractile {
namespace {

void check_exact(const std::string& name, std::string_view node, KernelCase options = {}) {
  options.offers = {name};
  options.exact = true;
  check_simd(node, options);
}

// "f32 NHWC -> f32" for each signature.
std::vector<std::string> routes(std::string_view node) {
  std::vector<std::string> found;
  for (const Signature& signature : offers_for(*simd_provider(), node).signatures)
    found.push_back(text("{} -> {}", signature.inputs[0], signature.outputs[0]));
  return found;
}

TEST(Concat, JoinsChannelsAtEveryOffsetInABlock) {
  for (int first : {1, 3, 8, 16, 21, 32}) {
    for (int second : {2, 16, 37}) {
      check_exact("concat", text("Concat(f32[1,{},2,3], f32[1,{},2,3], f32[1,5,2,3]) {{axis = 1}}", first, second));
    }
  }
  check_exact("concat", "Concat(f32[N,16,5], f32[N,0,5], f32[N,19,5]) {axis = 1}");
}

TEST(Concat, JoinsOtherAxes) {
  for (int axis : {0, 2, -1})
    check_exact("concat", text("Concat(f32[1,5,3,4], f32[1,5,3,4]{{...}}) {{axis = {}}}", axis));
  check_exact("concat", "Concat(f32[1,12,S,64], f32[1,12,1,64]) {axis = 2}", {.extents = {{"S", 90}}});
  check_exact("concat", "Concat(f32[1,12,S,64], f32[1,12,1,64]) {axis = 2}", {.extents = {{"S", 0}}});
  check_exact("concat", "Concat(i64[3], i64[1], i64[4]) {axis = 0}");
  check_exact("concat", "Concat(u8[2,19,7], u8[2,19,2]) {axis = 2}");
}

TEST(Slice, TakesAnyBoxOfAnImage) {
  for (const char* range : {"[0], [16]", "[16], [99]", "[5], [38]", "[20], [23]", "[24], [40]"})
    check_exact("slice", text("Slice(f32[N,40,3,2], {}, [1])", range));
  check_exact("slice", "Slice(f32[1,37,3,2], [1], [99], [1], [2])");
  check_exact("slice", "Slice(f32[1,37,3,2], [-1], [-99], [1], [-1])");
  check_exact("slice", "Slice(f32[2,5,6,7], [1,1,5], [2,99,0], [0,2,3], [1,2,-2])");
  check_exact("slice", "Slice(f16[1,20,9], i64[1], i64[1], [2])", {.values = {{1, {2}}, {2, {7}}}});
  check_exact("slice", "Split(f32[1,64,24,24]) {axis = 1}", {.outputs = 2});
  check_exact("slice", "Split(f32[2,35,4], [3,0,32]) {axis = 1}", {.outputs = 3});
  check_exact("slice", "Split(f32[2,5,4,3]) {axis = 2}", {.outputs = 2});
}

TEST(Relabel, KeepsTheBytes) {
  for (const char* node : {"Transpose(f32[N,20,3,5]) {perm = [0,2,3,1]}", "Transpose(f32[N,3,5,20]) {perm = [0,3,1,2]}",
                           "Transpose(f32[2,7,5]) {perm = [0,2,1]}", "Transpose(f32[2,20,1,5]) {perm = [0,1,3,2]}",
                           "Transpose(f32[1,20,1,5]) {perm = [3,0,1,2]}", "Reshape(f32[N,20,3,5], [0,0,-1])",
                           "Unsqueeze(f32[2,20,5], [2])", "Squeeze(f32[2,20,5,1], [3])"}) {
    check_exact("relabel", node);
  }
}

TEST(Relabel, IsOfferedOnlyWhereNothingMoves) {
  using Routes = std::vector<std::string>;
  EXPECT_EQ(routes("Transpose(f32[N,20,3,5]) {perm = [0,2,3,1]}").at(0), "f32 NHWC -> f32");
  EXPECT_EQ(routes("Transpose(f32[N,20,3,5]) {perm = [0,1,3,2]}"), Routes());
  EXPECT_EQ(routes("Reshape(f32[2,20,3,5], [2,10,6,5])"), Routes());
}

TEST(Pad, FillsOrRepeats) {
  for (const char* mode : {"constant", "reflect", "edge", "wrap"}) {
    for (const char* pads : {"[0,0,1,2,0,0,2,1]", "[1,3,0,0,1,18,1,0]", "[0,0,9,-1,0,0,-1,11]", "[0,-3,0,0,0,-1,0,0]"})
      check_exact("pad", text("Pad(f32[2,19,4,3], {}, 2.5) {{mode = {}}}", pads, mode));
    check_exact("pad", text("Pad(f32[1,32,30,30], [1,1,1,1], _, [2,3]) {{mode = {}}}", mode));
    check_exact("pad", text("Pad(i64[5], [2,3]) {{mode = {}}}", mode));
  }
  check_exact("pad", "Pad(f32[1,3,2], [0,0,-2,0,0,4], f32[])");
  check_exact("pad", "Pad(f32[2,S], i64[4])", {.extents = {{"S", 0}}, .values = {{1, {1, 2}}}});
}

TEST(Gather, CopiesRows) {
  check_exact("gather", "Gather(f32[500,96]{...}, i64[2,S])", {.extents = {{"S", 301}}, .ranges = {{1, {-500, 499}}}});
  check_exact("gather", "Gather(f32[301,10], i32[37]) {axis = 1}");
  check_exact("gather", "Gather(i64[3,10], i64[2,2]) {axis = -1}");
  check_exact("gather", "Gather(u8[3,10,5], i64[]) {axis = 1}");
  check_exact("view", "Gather(f32[3,10,5], -2) {axis = 1}");
  check_exact("view", "Gather(f32[3,10,5], i32[1,1]{4}) {axis = 2}");
}

TEST(Cast, KeepsTheLayout) {
  check_exact("cast", "Cast(f32[1,19,40,41]) {to = 10}", {.ranges = {{0, {-70000, 70000}}}});
  check_exact("cast", "Cast(f32[5,7]) {to = 7}", {.ranges = {{0, {-99, 99}}}});
  for (const char* dtype : {"f16", "bf16", "i32", "i64", "u8", "i8", "bool"})
    check_exact("cast", text("Cast({}[2,3,67]) {{to = 1}}", dtype));
}

TEST(Rearranging, IsOneCopy) {
  check_exact("rearrange", "Tile(f32[3,1,50], [2,300,2])");
  check_exact("rearrange", "DepthToSpace(f32[2,12,5,7]) {blocksize = 2, mode = CRD}");
  check_exact("rearrange", "SpaceToDepth(u8[1,3,6,9]) {blocksize = 3}");
  for (int size : {2, 3, 4}) {
    for (const char* type : {"u8", "f16", "f32"}) {
      check_exact("rearrange", text("DepthToSpace({}[1,{},3,70]) {{blocksize = {}}}", type, size * size, size));
      check_exact("rearrange", text("SpaceToDepth({}[1,1,{},{}]) {{blocksize = {}}}", type, 2 * size, 70 * size, size));
    }
  }
}

}  // namespace
}  // namespace fractile
