// The kernels that compute in integers, bool and float64, and the casts between them.
#include <cmath>

#include "backends/harness.hpp"

namespace fractile {
namespace {

constexpr const char* kIntegers[] = {"u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"};

// They wrap around to the ends of each type's range.
const std::vector<double> kAwkwardIntegers = {
    0, 1, -1, 2, 7, 8, -128, 127, 255, 31, 64, 32767, -32768, -0x1p31, 0x1p31 - 1, 0x1p40, -0x1p63, -1000003, -7};
const std::vector<double> kAwkwardFloats = {0,    -0.0,  1,        -2.5,      3.5, 1e-300, 800,
                                            -800, 1e300, INFINITY, -INFINITY, NAN, 0.3};

// As the second operand beside the whole list, each value meets every other.
std::vector<double> without_last(std::vector<double> values) {
  values.pop_back();
  return values;
}

TEST(TypedMap, Integers) {
  const KernelCase options{
      .offers = {"map"}, .values = {{0, kAwkwardIntegers}, {1, without_last(kAwkwardIntegers)}}, .exact = true};
  for (const char* type : kIntegers) {
    for (const char* op : {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Equal", "Less", "LessOrEqual", "Greater",
                           "GreaterOrEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor"})
      check_simd(text("{0}({1}[350], {1}[350])", op, type), options);
    for (const char* node :
         {"Mod({0}[350], {0}[350]) {{fmod = 1}}", "BitShift({0}[350], {0}[350]) {{direction = \"LEFT\"}}",
          "BitShift({0}[350], {0}[350]) {{direction = \"RIGHT\"}}", "Abs({}[70])", "Neg({}[70])", "Sign({}[70])",
          "Relu({}[70])", "BitwiseNot({}[70])", "Clip({0}[70], {0}[], {0}[1,1])", "Clip({0}[70], _, {0}[])",
          "Clip({0}[70], {0}[])", "Where(bool[70], {0}[70], {0}[70])"}) {
      KernelCase one = options;
      if (node[0] == 'W') one.values.erase(0);
      check_simd(text(node, type), one);
    }
  }
}

TEST(TypedMap, DoublesAndBools) {
  for (const KernelCase& options :
       {KernelCase{.offers = {"map"}, .ranges = {{0, {0.01, 9}}, {1, {-3, 3}}}},
        KernelCase{.offers = {"map"}, .values = {{0, kAwkwardFloats}, {1, without_last(kAwkwardFloats)}}}}) {
    for (const char* op : {"Abs", "Neg", "Sign", "Relu", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "Exp", "Log",
                           "Tanh", "Sigmoid", "Sin", "Cos", "Erf", "IsNaN", "IsInf"})
      check_simd(text("{}(f64[70])", op), options);
    for (const char* op : {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "PRelu", "Equal", "Less", "GreaterOrEqual"})
      check_simd(text("{}(f64[160], f64[160])", op), options);
  }
  for (double low : {-1.0, 5.0, double{NAN}})
    check_simd("Clip(f64[70], f64[], f64[])", {.values = {{0, kAwkwardFloats}, {1, {low}}, {2, {2}}}, .exact = true});
  for (const char* op : {"And", "Or", "Xor", "Equal"})
    check_simd(text("{}(bool[3,37], bool[37])", op), {.offers = {"map"}});
}

TEST(TypedMap, Broadcasts) {
  for (const char* inputs : {"i64[3,37], i64[37]", "i32[5,1], i32[70]", "u8[2,19], u8[]", "i64[], i64[1]",
                             "u8[90,70,3], u8[3]", "i16[50,4,3], i16[50,1,3]", "i64[9,1,1100], i64[3,1]"}) {
    for (const char* op : {"Sub", "Greater"}) check_simd(text("{}({})", op, inputs), {.exact = true});
  }
  for (const char* node :
       {"Where(bool[4,1], i64[4,9], -1)", "Where(bool[9], f16[], f16[2,9])", "Pow(i64[9], 2)", "Pow(i32[9], 3)"})
    check_simd(node, {.offers = {"map"}, .exact = true});
}

TEST(TypedReduce, EachFoldAlongAnyAxes) {
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2"}) {
    for (const char* type : {"u8", "i32", "i64", "f64"}) {
      for (const char* axes : {"_", "[-1]", "[1]", "[0,2]"}) check_simd(text("{}({}[3,7,45], {})", op, type, axes));
    }
  }
  for (const char* node :
       {"ReduceSum(i64[3,2500], [1])", "ReduceMean(i32[2500,3], [0])", "ReduceMax(f64[5,2500], [0])",
        "ReduceMin(bool[40,3], [1])", "ReduceProd(f32[9,40], [1])", "ReduceSum(i64[2,0], [1])",
        "ReduceSumSquare(i16[1500,2], [1])", "GlobalMaxPool(u8[2,3,9,9])", "GlobalLpPool(f64[2,3,9,9])"})
    check_simd(node);
  for (const char* axes : {"[0]", "[1]", "_"}) {
    for (double size : {3, 2000})
      check_simd(text("ReduceLogSumExp(f64[9,40], {})", axes), {.ranges = {{0, {-size, size}}}});
  }
  check_simd("ReduceMax(f64[40,37], [1])", {.values = {{0, {1, 2, NAN, 0, 3}}}});
}

TEST(TypedReduce, FindsTheFirstOrTheLastExtreme) {
  for (const char* op : {"ArgMax", "ArgMin"}) {
    for (const char* type : {"u8", "i8", "i32", "i64", "f32", "f64"}) {
      for (const char* shape : {"9,3", "7,100", "2,19,600", "801,21", "50,3", "2,40,3"}) {
        for (int last : {0, 1}) {
          const std::string node = text("{}({}[{}]) {{axis = 1, select_last_index = {}}}", op, type, shape, last);
          check_simd(node, {.exact = true});
          if (type[0] == 'f') check_simd(node, {.values = {{0, kAwkwardFloats}}, .exact = true});
        }
      }
    }
  }
}

TEST(TypedProduct, AroundEachTile) {
  for (const char* type : {"f64", "i32", "i64"}) {
    for (const char* node : {"MatMul({0}[15,9], {0}[9,35])", "MatMul({0}[2,1,3,40], {0}[3,40,33])",
                             "MatMul({0}[7], {0}[2,7,5])", "MatMul({0}[8,70], {0}[70])", "MatMul({0}[3,0], {0}[0,4])"})
      check_simd(text(node, type), {.offers = {"product"}});
  }
  check_simd("MatMul(f64[13,260], f64[260,100]{...})", {.offers = {"product"}});
}

TEST(TypedProduct, FewColumns) {
  for (const char* type : {"f64", "i32"}) {
    for (int n : {1, 2, 4, 5, 12, 17, 32})
      check_simd(text("MatMul({0}[23,37], {0}[37,{1}])", type, n), {.offers = {"product"}});
  }
  for (int n : {3, 32}) check_simd(text("MatMul(f64[13,770], f64[770,{}])", n), {.offers = {"product"}});
}

TEST(DoubleSoftmax, RowsAndColumns) {
  for (const char* shape : {"1,3", "700,3", "17,47", "3,100", "2,5,300", "4,9,2", "20,1", "0,3", "3,0"}) {
    const std::string node = text("Softmax(f64[{}]) {{axis = 1}}", shape);
    for (double size : {5, 2000}) check_simd(node, {.offers = {"softmax"}, .ranges = {{0, {-size, size}}}});
    check_simd(node, {.values = {{0, kAwkwardFloats}}});
  }
}

TEST(BytePool, Windows) {
  for (const char* window : {"kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]",
                             "kernel_shape = [2,2], strides = [2,3], ceil_mode = 1",
                             "kernel_shape = [3,2], dilations = [2,3], pads = [1,0,2,1]"}) {
    for (const char* x : {"u8[2,3,9,150]", "i8[1,17,7,5]"})
      check_simd(text("MaxPool({}) {{{}}}", x, window), {.offers = {"pool"}});
  }
  check_simd("MaxPool(i8[2,5,5,6,7]) {kernel_shape = [3,2,3], strides = [2,2,1], pads = [1,0,1,1,0,1]}",
             {.offers = {"pool"}});
}

// The weights here are exact in float32, so that bytes round as in the reference.
TEST(TypedResize, BytesAndNearestPixels) {
  for (const char* type : {"u8", "i8"}) {
    for (const char* inputs : {"[2,3,5,9], _, f32[4]{1,1,2,2}", "[1,8,36,3], _, f32[4]{1,0.5,0.25,1}",
                               "[6,7,2], _, f32[3]{2,4,1}", "[1,2,8,40], _, f32[4]{1,1,0.5,2}"}) {
      for (const char* mode : {"nearest", "linear"})
        check_simd(text("Resize({}{}) {{mode = \"{}\"}}", type, inputs, mode));
    }
    check_simd(text("Resize({}[1,3,8,12], _, f32[4]{{1,1,0.5,0.5}}) {{mode = \"cubic\"}}", type));
  }
  for (const char* type : {"bool", "f16", "i64"})
    check_simd(text("Resize({}[1,2,3,5,4], _, _, [1,2,4,3,9])", type), {.exact = true});
}

}  // namespace
}  // namespace fractile
