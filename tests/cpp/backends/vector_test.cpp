// The kernels without weights to multiply: element-wise, attention, normalisation, reduction, pooling and resizing.
#include <cmath>

#include "backends/cpu/cpu.hpp"
#include "backends/harness.hpp"

namespace fractile {
namespace {

constexpr int kEdges[] = {1, 3, 4, 15, 16, 17, 33, 65};

size_t offer_count(std::string_view node) { return offers_for(*simd_provider(), node).signatures.size(); }

TEST(SimdElementwise, EachOperator) {
  for (const char* op :
       {"Abs",  "Neg",  "Sign",      "Ceil", "Floor",    "Round",    "Reciprocal", "Sqrt",        "Exp",
        "Log",  "Erf",  "Sin",       "Cos",  "Tanh",     "Relu",     "LeakyRelu",  "Sigmoid",     "Elu",
        "Selu", "Mish", "HardSwish", "Gelu", "Softplus", "Softsign", "IsNaN",      "HardSigmoid", "ThresholdedRelu",
        "Celu", "Atan", "Tan",       "Cosh"}) {
    check_simd(text("{}(f32[2,5,19])", op), {.ranges = {{0, {-3, 3}}}});
  }
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu", "Pow", "Equal", "Less", "LessOrEqual",
                         "Greater", "GreaterOrEqual"}) {
    check_simd(text("{}(f32[2,5,19], f32[5,1]{{...}})", op), {.values = {{0, {0.5, -1, 2, 0, 3}}, {1, {2, -1, 0.5}}}});
  }
  for (const char* ends : {"", "{detect_negative = 0}", "{detect_positive = 0}"})
    check_simd(text("IsInf(f32[37]) {}", ends), {.values = {{0, {0, INFINITY, NAN, -INFINITY, 3e38}}}});
  check_simd("Cosh(f32[37])", {.values = {{0, {0, 1e-4, -20, INFINITY, -INFINITY, NAN, 200}}}});
  check_simd("Cosh(f32[37])", {.values = {{0, {89, -89}}}});
  for (const char* op : {"And", "Or", "Xor"}) check_simd(text("{}(bool[3,37], bool[37])", op));
  for (const char* node :
       {"Not(bool[70])", "Clip(f32[2,5,7], -0.5, 0.25)", "Clip(f32[2,5,7], _, f32[])", "Clip(f32[40], f32[], f32[])",
        "Clip(f32[40], 0.5, -0.5)", "Pow(f32[40], 3)", "Pow(f32[40], 0.5)", "Add(f32[], f32[])",
        "Where(bool[2,1,9,35], f32[2,3,9,35], -9.0)", "Where(bool[5,1], 1.0, f32[33])"}) {
    check_simd(node);
  }
}

// One value at a time, so that a large result does not excuse the error of a small one.
TEST(SimdElementwise, RareFunctionsOverTheirWholeRange) {
  for (const char* op : {"Sinh", "Asin", "Acos", "Asinh", "Acosh", "Atanh", "Log1p", "Shrink"}) {
    for (double size :
         {0.0, 1e-30, 1e-4, 0.4, 0.6, 0.9999, 1.0, 1.0001, 3.0, 89.0, 200.0, 2e9, 3e38, HUGE_VAL, double{NAN}})
      check_simd(text("{}(f32[2])", op), {.values = {{0, {size, -size}}}});
  }
  check_simd("Mod(f32[72], f32[72]) {fmod = 1}", {.values = {{0, {5.5, -7.3, 0, 1e30, INFINITY, NAN, 6, 1e-40, 1e7}},
                                                             {1, {2, -0.1, 0, INFINITY, 3, 1e-42, NAN, 0.3}}},
                                                  .exact = true});
}

TEST(SimdElementwise, StaysInEachLayout) {
  for (int channels : kEdges) {
    for (const char* other :
         {"f32[N,{},5,7]", "f32[N,{},1,1]", "f32[{},1,1]{{...}}", "f32[1,{},1,7]{{...}}", "f32[N,1,5,7]", "f32[7]"}) {
      const std::string node = text("Div(f32[N,{},5,7], {})", channels, text(other, channels));
      EXPECT_EQ(offer_count(node), 3) << node;
      check_simd(node, {.ranges = {{1, {1, 2}}}});
    }
  }
  check_simd("Add(f32[1,1,5,7], f32[2,9,1,1])");
  check_simd("Add(f32[1,24,41,45], f32[1,24,41,45])");
  check_simd("Mul(f32[2,C,6], f32[C,1])");
}

TEST(SimdElementwise, Chains) {
  check_simd(R"(fractile.Elementwise(f32[2,20,9,9], f32[2,20,1,1], f32[20,1,1]{...}, 0.5)
                {steps = ["Sigmoid[1]", "Mul[0,4]", "Add[5,2]", "Greater[6,3]", "Clip[6,-1,3]", "Where[7,0,8]"]})");
  check_simd(R"(fractile.Elementwise(f32[3,2500], f32[2500]) {steps = ["Add[0,1]", "Tanh[2]", "Mul[2,3]"]})");
  EXPECT_EQ(offer_count("Acosh(f64[4])"), 0);
}

TEST(SimdAttention, AroundEachTile) {
  for (const auto& [queries, keys] : {std::pair{1, 1}, {1, 70}, {4, 17}, {6, 64}, {16, 16}, {17, 65}, {49, 130}}) {
    for (const char* mask : {"_", "f32[2,1,1,K]", "f32[Q,K]"}) {
      check_simd(text("fractile.FusedAttention(f32[2,4,Q,18], f32[2,2,K,18], f32[2,2,K,9], {}) {{scale = 0.5}}", mask),
                 {.extents = {{"Q", queries}, {"K", keys}}, .reduction_length = keys + 18});
    }
  }
  for (const char* mask : {"_", "f32[2,16,1,50]", "f32[50]"})
    check_simd(text("fractile.FusedAttention(f32[2,16,1,8], f32[2,2,50,8], f32[2,2,50,8], {})", mask),
               {.reduction_length = 58});
  check_simd("fractile.FusedAttention(f32[1,1,800,1], f32[1,1,70,1], f32[1,1,70,1])", {.reduction_length = 70});
  check_simd("fractile.FusedAttention(f32[1,2,20,8], f32[1,2,5,8], f32[1,2,5,8], f32[20,1]) {zero_masked_rows = 1}",
             {.values = {{3, {0, -INFINITY, 1}}}, .reduction_length = 16});
}

TEST(SimdNormalization, RowsAndChannels) {
  for (int size : kEdges) {
    const KernelCase options{.reduction_length = 64};
    for (const char* node :
         {"LayerNormalization(f32[N,7,{0}], f32[{0}]{{...}}, f32[{0}]) {{epsilon = 0.1}}",
          "LayerNormalization(f32[5,2,{0}], f32[2,{0}]) {{axis = 1}}", "RMSNormalization(f32[9,{0}], f32[1,{0}])",
          "InstanceNormalization(f32[2,{0},5,7], f32[{0}], f32[{0}])",
          "InstanceNormalization(f32[2,3,{0}], f32[3], f32[3]) {{epsilon = 0.1}}", "Softmax(f32[70,{0}])",
          "LogSoftmax(f32[30,{0},3]) {{axis = 1}}", "LogSoftmax(f32[{0},300]) {{axis = 0}}", "LogSoftmax(f32[5,{0}])",
          "Softmax(f32[2,6,{0}]) {{axis = 1}}"}) {
      check_simd(text(node, size), options);
    }
    for (const char* x : {"2,C,3,5", "2,C", "2,C,2,3,2"}) {
      std::string node = text("BatchNormalization(f32[{}], f32[C], f32[C], f32[C], f32[C])", x);
      for (size_t at = 0; (at = node.find('C')) != std::string::npos;) node.replace(at, 1, std::to_string(size));
      check_simd(node, {.ranges = {{4, {0.5, 2}}}, .reduction_length = 4});
    }
  }
  check_simd("LayerNormalization(f32[150,200], f32[200], f32[200])", {.outputs = 3, .reduction_length = 200});
  EXPECT_EQ(offer_count("LayerNormalization(f32[4,8], f32[4,8])"), 0);
}

TEST(SimdReduce, AnyAxes) {
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSumSquare", "ReduceL1", "ReduceL2",
                         "ReduceLogSumExp"}) {
    for (const char* axes : {"_", "[1]", "[-1]", "[2,3]", "[0,2]", "[1,3]", "[0]"}) {
      for (int keepdims : {0, 1}) check_simd(text("{}(f32[2,17,3,18], {}) {{keepdims = {}}}", op, axes, keepdims));
    }
    check_simd(text("{}(f32[3,1,5], [1])", op));
    check_simd(text("{}(f32[3,4,5], i64[2])", op), {.values = {{1, {2, 0}}}});
  }
  for (const char* axes : {"_", "[1]", "[2,3]", "[0,2]"})
    check_simd(text("ReduceLogSum(f32[2,17,3,18], {})", axes), {.ranges = {{0, {0.5, 2}}}});
  for (int channels : kEdges) {
    for (const char* op : {"GlobalAveragePool", "GlobalMaxPool"}) check_simd(text("{}(f32[2,{},13,11])", op, channels));
  }
  for (const char* axes : {"[0]", "[1]"})
    check_simd(text("ReduceLogSumExp(f32[7,2], {})", axes),
               {.values = {{0, {-INFINITY, -INFINITY, 500, 499, 1, INFINITY}}}});
  check_simd("GlobalLpPool(f32[2,17,5,5]) {p = 1}");
  check_simd("GlobalAveragePool(f32[1,40,60,60])");
}

TEST(SimdReduce, FindsTheFirstExtreme) {
  for (const char* op : {"ArgMax", "ArgMin"}) {
    for (const char* node : {"{}(f32[40,37]) {{axis = 1}}", "{}(f32[9,3]) {{axis = -1}}",
                             "{}(f32[2,19,300]) {{axis = 1, keepdims = 0}}"}) {
      check_simd(text(node, op), {.exact = true});
      for (const std::vector<double>& values :
           {std::vector<double>{-1, -3, -1, -2, -3, -2, -2}, {1, 2, INFINITY, NAN, -INFINITY, 0, NAN}, {-INFINITY}})
        check_simd(text(node, op), {.values = {{0, values}}, .exact = true});
    }
  }
}

TEST(SimdRecurrent, CellsDirectionsAndLengths) {
  struct Cell {
    const char* op;
    int gates;
    const char* attributes;
  };
  for (const Cell& cell :
       {Cell{"RNN", 1, ""}, {"LSTM", 4, ""}, {"GRU", 3, ""}, {"GRU", 3, ", linear_before_reset = 1"}}) {
    const size_t outputs = cell.gates == 4 ? 3 : 2;
    for (int size : {1, 16, 37}) {
      const auto check = [&](const char* x, int ways, const std::string& others, const char* attributes) {
        check_simd(text("{0}(f32[{1}], f32[{2},{3},9]{{...}}, f32[{2},{3},{4}]{{...}}{5}) {{{6}{7}}}", cell.op, x, ways,
                        cell.gates * size, size, others, attributes, cell.attributes),
                   {.outputs = outputs, .ranges = {{2, {-0.2, 0.2}}}, .values = {{4, {5, 0, 2}}}});
      };
      check("5,3,9", 1, "", "direction = \"reverse\"");
      check("5,3,9", 2, text(", f32[2,{}], i32[3], f32[2,3,{}]", 2 * cell.gates * size, size),
            "direction = \"bidirectional\"");
      const std::string state = text(", f32[8,1,{}]", size);
      check("8,4,9", 1, ", _, _" + state + (cell.gates == 4 ? state : ""), "layout = 1");
    }
  }
}

TEST(SimdPool, Windows) {
  for (const char* window : {"kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]",
                             "kernel_shape = [2,2], strides = [2,2], ceil_mode = 1",
                             "kernel_shape = [3,2], dilations = [2,3], pads = [1,0,2,1]",
                             "kernel_shape = [5,5], auto_pad = \"SAME_UPPER\""}) {
    for (const char* x : {"2,3,9,37", "1,17,7,18"}) {
      check_simd(text("MaxPool(f32[{}]) {{{}}}", x, window));
      for (int pads : {0, 1})
        check_simd(text("AveragePool(f32[{}]) {{{}, count_include_pad = {}}}", x, window, pads),
                   {.reduction_length = 25});
    }
  }
  for (const char* op : {"MaxPool", "AveragePool"}) {
    check_simd(text("{}(f32[1,17,10,11]) {{kernel_shape = [13,13], pads = [6,6,6,6]}}", op), {.reduction_length = 110});
    check_simd(text("{}(f32[2,17,5,6,7]) {{kernel_shape = [3,2,3], strides = [2,2,1], pads = [1,0,1,1,0,1]}}", op),
               {.reduction_length = 18});
  }
  check_simd("MaxPool(f32[2,20,700]) {kernel_shape = [4], strides = [3]}");
}

TEST(SimdResize, NearestAndLinear) {
  for (const char* mode : {"nearest", "linear"}) {
    for (const char* coordinates : {"half_pixel", "align_corners", "asymmetric"}) {
      for (const char* inputs :
           {"f32[2,17,5,9], _, f32[4]{1,1,2,2}", "f32[1,3,12,40], _, _, [1,3,5,33]", "f32[2,5,21], _, f32[3]{1,1,2.5}",
            "f32[1,4,6,19], _, f32[4]{1,3,1.5,1}", "f32[2,17,3,4,5], _, f32[5]{1,1,2,1.5,2}"}) {
        check_simd(
            text("Resize({}) {{mode = \"{}\", coordinate_transformation_mode = \"{}\"}}", inputs, mode, coordinates),
            {.reduction_length = 4});
      }
    }
  }
}

TEST(SimdResize, WideFiltersAndOtherAxes) {
  for (const char* filter : {"mode = \"cubic\"", "mode = \"linear\", antialias = 1",
                             "mode = \"cubic\", antialias = 1, exclude_outside = 1"}) {
    for (const char* inputs :
         {"f32[2,5,23,40], _, _, [2,5,7,9]", "f32[1,9,30,3], _, _, [1,20,11,3]", "f32[7,20], _, _, [3,20]",
          "f32[4,9,2], _, _, [4,31,2]", "f32[1,3,4,4], _, f32[4]{1,1.2,2,2}", "f32[1,2,70,90], _, _, [1,2,60,99]"})
      check_simd(text("Resize({}) {{{}}}", inputs, filter), {.reduction_length = 16});
  }
  std::vector<double> row(18, 1);
  row[4] = row[13] = INFINITY;  // Some windows hold them with no weight.
  check_simd("Resize(f32[1,1,18], _, _, [1,1,6]) {mode = \"linear\", antialias = 1}", {.values = {{0, row}}});
}

TEST(SimdSampling, Grids) {
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* padding : {"zeros", "border", "reflection"}) {
      for (const char* inputs : {"f32[2,17,5,9], f32[2,3,4,2]", "f32[N,1,1,6], f32[N,7,1,2]",
                                 "f32[1,32,9,8], f32[1,40,30,2]", "f32[2,2,7], f32[2,9,1]"}) {
        check_simd(text("GridSample({}) {{mode = \"{}\", padding_mode = \"{}\"}}", inputs, mode, padding),
                   {.offers = {"sample"}, .ranges = {{1, {-1.4, 1.4}}}, .reduction_length = 16});
      }
    }
  }
}

TEST(SimdSampling, VolumesAndFarPoints) {
  for (const char* padding : {"zeros", "border", "reflection"}) {
    for (int corners : {0, 1}) {
      const std::string node = text(
          "GridSample(f32[1,2,3,4,5], f32[1,3,4,5,3]) {{padding_mode = \"{}\", align_corners = {}}}", padding, corners);
      check_simd(node, {.ranges = {{1, {-4, 4}}}, .reduction_length = 16});
      check_simd(node, {.values = {{1, {0.3, NAN, -1, 1, INFINITY, 0, -1e30}}}, .reduction_length = 16});
    }
  }
}

TEST(SimdSampling, Regions) {
  for (const int ratio : {0, 1, 3}) {
    for (const char* coordinates : {"half_pixel", "output_half_pixel"}) {
      for (const char* inputs : {"f32[2,17,9,12], f32[5,4], i64[5]", "f32[2,3,1,20], f32[R,4], i64[R]",
                                 "f32[2,40,12,12], f32[60,4], i64[60]"}) {
        check_simd(text("RoiAlign({}) {{output_height = 3, output_width = 2, sampling_ratio = {}, spatial_scale = 0.5, "
                        "coordinate_transformation_mode = \"{}\"}}",
                        inputs, ratio, coordinates),
                   {.offers = {"sample"}, .ranges = {{1, {-8, 30}}, {2, {0, 1}}}, .reduction_length = 64});
      }
    }
  }
}

}  // namespace
}  // namespace fractile
