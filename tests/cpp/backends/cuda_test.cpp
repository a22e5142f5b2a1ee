// The kernels of target cuda: on the host, and on a GPU where there is one.
#include "backends/cuda/cuda.hpp"

#include <cmath>
#include <limits>

#include "backends/cuda_provider.hpp"
#include "host_gpu.hpp"

namespace fractile {
namespace {

using Call = cuda::PickyGpu::Call;

constexpr double kLowest = std::numeric_limits<float>::lowest();

void check_precisions(const Provider& provider, std::string_view node, KernelCase options = {}) {
  for (Precision precision : {Precision::kFloat32, Precision::kFloat16, Precision::kBFloat16}) {
    options.precision = precision;
    check_kernels_once(provider, node, options);
  }
}

std::string refuse_all(const Call& /*call*/) { return "it is told to"; }

std::string refuse_epilogues(const Call& call) {
  const auto* product = std::get_if<cuda::BlasProduct>(&call);
  const auto* convolution = std::get_if<cuda::DnnConvolution>(&call);
  return (product && product->epilogue.has_bias) || (convolution && convolution->epilogue.has_bias) ? "a bias" : "";
}

class Cuda : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      target_ = GetParam() == "host" ? cuda::target_on(cuda::host_gpu()) : cuda_target();
      provider_.emplace(target_);
    } catch (const Error& error) {
      if (GetParam() == "host") throw;  // Only a real GPU may be absent.
      GTEST_SKIP() << error.what();
    }
  }

  void check(std::string_view node, const KernelCase& options = {}) const {
    check_kernels_once(*provider_, node, options);
  }
  // Only products have kernels for bfloat16.
  void check_each_precision(std::string_view node, KernelCase options = {}) const {
    check(node, options);
    options.precision = Precision::kFloat16;
    check(node, options);
  }
  // With the libraries, with an epilogue of its own, and without them.
  void check_each_way(std::string_view node, const KernelCase& options = {}) const {
    check_precisions(*provider_, node, options);
    check_kernels_once(SynchronousCuda(target_, refuse_epilogues), node, options);
    check_precisions(SynchronousCuda(target_, refuse_all), node, options);
  }
  Offers offers(std::string_view node, Precision precision = Precision::kFloat32) const {
    return offers_for(*provider_, node, {.precision = precision});
  }
  size_t offer_count(std::string_view node) const { return offers(node).signatures.size(); }
  std::string fallbacks(const cuda::PickyGpu::Judge& judge, std::string_view node, Precision precision) const {
    const SynchronousCuda provider(target_, judge);
    check_kernels_once(provider, node, {.precision = precision});
    return join(provider.fallbacks, "|");
  }

  Target target_;
  std::optional<SynchronousCuda> provider_;
};

INSTANTIATE_TEST_SUITE_P(On, Cuda, testing::Values("host", "gpu"), [](const auto& info) { return info.param; });

TEST_P(Cuda, EachElementwiseOperator) {
  for (const char* op : {"Abs",        "Neg",
                         "Sign",       "Ceil",
                         "Floor",      "Round",
                         "Reciprocal", "Sqrt",
                         "Exp",        "Log",
                         "Erf",        "Sin",
                         "Cos",        "Tan",
                         "Asin",       "Acos",
                         "Atan",       "Sinh",
                         "Cosh",       "Tanh",
                         "Asinh",      "Acosh",
                         "Atanh",      "Relu",
                         "LeakyRelu",  "ThresholdedRelu",
                         "Elu",        "Celu",
                         "Selu",       "Shrink",
                         "Sigmoid",    "HardSigmoid",
                         "HardSwish",  "Swish",
                         "Softplus",   "Softsign",
                         "Mish",       "Gelu",
                         "IsNaN",      "IsInf"}) {
    check(text("{}(f32[23])", op), {.values = {{0, {-4, -2.5, -1, -0.3, 0, 0.5, 0.9, 1.5, 7, NAN, INFINITY}}}});
  }
  for (const char* op :
       {"Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) {
    check(text("{}(f32[5,6], f32[5,1])", op), {.values = {{0, {0.5, -1, 2, 0, NAN}}, {1, {2, -1, 0.5, NAN}}}});
    for (const char* inputs : {"i64[3,7], i64[7]", "i32[5,1], i32[7]", "u8[9], u8[]"})
      check(text("{}({})", op, inputs));
  }
  for (const char* op : {"Div", "Pow", "PRelu"})
    check(text("{}(f32[5,6], f32[5,1])", op), {.values = {{0, {0.5, -1, 2, 0, 3}}, {1, {2, -1, 0.5}}}});
  for (const char* op : {"And", "Or", "Xor"}) check(text("{}(bool[3,7], bool[7])", op));
  for (const char* node :
       {"Not(bool[7])", "Mod(f32[9], f32[9]) {fmod = 1}", R"(Gelu(f32[9]) {approximate = "tanh"})",
        "Clip(f32[2,5,7], -0.5, 0.25)", "Clip(f32[9], _, f32[])", "Clip(f32[9])", "Clip(f32[9], 0.5, -0.5)",
        "Clip(i32[9], i32[], i32[])", "Where(bool[5,1], i64[3], i64[])", "Add(f32[], f32[])"}) {
    check(node);
  }
  EXPECT_EQ(offer_count("Div(i64[4], i64[4])") + offer_count("Add(f64[4], f64[4])"), 0);
}

TEST_P(Cuda, ChainsInEachLayout) {
  check_each_precision(R"(fractile.Elementwise(f32[2,5,3,4], f32[2,5,1,1], f32[5,1,1]{...}, 0.5)
      {steps = ["Sigmoid[1]", "Mul[0,4]", "Add[5,2]", "Greater[6,3]", "Clip[6,-1,3]", "Where[7,8,3]"]})");
  check_each_precision("Where(bool[2,1,3,5], f32[2,3,3,5], -9.0)");
  check("Mul(bf16[2,8,3], bf16[3])");
  EXPECT_EQ(offer_count("Relu(f32[2,5,3,4])"), 2);
}

TEST_P(Cuda, SizesAroundAVector) {
  for (int length : {3, 7, 8, 9, 15, 16, 17, 24}) {
    for (const char* node : {"Add(f32[3,{0}], f32[{0}])", "Mul(f32[3,{0}], f32[3,1])",
                             "ReduceSum(f32[3,{0}], i64[1]{{1}})", "Where(bool[3,{0}], f32[3,{0}], f32[{0}])",
                             "Gather(f32[10,{0}], i64[3])", "Concat(f32[2,{0}], f32[2,8], f32[2,3]) {{axis = 1}}"})
      check_each_precision(text(node, length));
    for (const char* node : {"Sub(i64[3,{0}], i64[{0}])", "Less(i32[3,{0}], i32[{0}])", "Cast(u8[3,{0}]) {{to = 10}}",
                             "Cast(i64[3,{0}]) {{to = 6}}", "Concat(i8[2,{0}], i8[2,8]) {{axis = 1}}"})
      check(text(node, length), {.exact = true});
  }
}

TEST_P(Cuda, AChainReusesItsSlots) {
  const auto sum_of_squares = [](int terms, bool adds_at_once) {
    std::vector<std::string> steps{R"("Mul[0,0]")"};
    for (int k = 1; k < terms; ++k) {
      steps.push_back(text(R"("Mul[0,{}]")", steps.size()));
      if (adds_at_once) steps.push_back(text(R"("Add[{},{}]")", steps.size() - 1, steps.size()));
    }
    for (int k = 1; !adds_at_once && k < terms; ++k) steps.push_back(text(R"("Add[{},{}]")", k, steps.size()));
    return text("fractile.Elementwise(f32[19]) {{steps = [{}]}}", join(steps));
  };
  check(sum_of_squares(16, true), {.ranges = {{0, {0, 0.1}}}});
  check(sum_of_squares(12, false), {.ranges = {{0, {0, 1}}}});
  EXPECT_EQ(offer_count(sum_of_squares(13, false)), 0);
}

TEST_P(Cuda, Pad) {
  for (const char* mode : {"constant", "reflect", "edge", "wrap"}) {
    for (const char* inputs :
         {"f32[2,8,3,4], i64[8]{0,0,1,2,0,0,2,1}", "f32[1,3,4,5], i64[8]{0,-2,-1,0,1,0,7,0}, f32[]",
          "f32[2,3,4], i64[2]{2,-1}, 1.5, i64[1]{-2}", "f32[5], i64[2]{0,0}"})
      check_each_precision(text(R"(Pad({}) {{mode = "{}"}})", inputs, mode));
    for (const char* inputs : {"i8[3,6], i64[4]{1,0,2,0}, i8[]", "f64[3,2], i64[4]{1,0,2,0}", "i16[4], i64[2]{3,1}"})
      check(text(R"(Pad({}) {{mode = "{}"}})", inputs, mode), {.exact = true});
  }
  check("Pad(f32[0,4], i64[4]{1,0,1,0}, f32[])", {.exact = true});
}

TEST_P(Cuda, Resize) {
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* coordinates :
         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"}) {
      check(text(
          R"(Resize(f32[1,8,3,5], _, f32[4]{{1,1,1.7,0.6}}) {{mode = "{}", coordinate_transformation_mode = "{}"}})",
          mode, coordinates));
    }
    for (const char* node :
         {R"(Resize(f32[2,3,2,3,4], _, _, i64[5]{{3,1,4,3,8}}) {{mode = "{}"}})",
          R"(Resize(f32[1,8,2,8], _, f32[4]{{1,1,2,2}}) {{mode = "{}", nearest_mode = "ceil", exclude_outside = 1}})",
          R"(Resize(f32[3,4], _, f32[2]{{1,1}}) {{mode = "{}"}})",
          R"(Resize(f32[1,2,4,6], f32[4]{{-0.3,0.2,0.8,1.4}}, _, i64[2]{{5,4}}) {{mode = "{}", axes = [2,3],
            coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 3.0}})"})
      check_each_precision(text(node, mode));
  }
  check(R"(Resize(f32[2,11], _, _, i64[2]{2,4}) {mode = "linear", antialias = 1})",
        {.values = {{0, {1, 2, 3, 4, 5, 6, 7, NAN, 9, 10, 11}}}});
  check("Resize(u8[1,3,4,16], _, f32[4]{1,1,1.5,1})", {.exact = true});
  EXPECT_EQ(offers(R"(Resize(u8[2,2], _, f32[2]{2,2}) {mode = "linear"})").refusals,
            std::vector<std::string>{"resize: blends only float32, float16 and bfloat16"});
  EXPECT_EQ(
      offers(R"(Resize(f32[4], f32[2], f32[1]{2}) {coordinate_transformation_mode = "tf_crop_and_resize"})").refusals,
      std::vector<std::string>{"resize: crops only to a constant region"});
}

TEST_P(Cuda, ArgMaxAndArgMin) {
  for (const char* op : {"ArgMax", "ArgMin"}) {
    for (int last : {0, 1}) {
      const auto node = [&](std::string_view input) {
        return text("{}({}) {{axis = 1, keepdims = {}, select_last_index = {}}}", op, input, last, last);
      };
      for (const char* input :
           {"f32[2,1]", "f32[2,5,3,4]", "f16[2,17]", "bf16[3,300]", "i64[2,40]", "i32[3,9,2]", "u8[1,2049]"})
        check(node(input));
      for (const std::vector<double>& row :
           {std::vector<double>{1, NAN, INFINITY, -INFINITY, NAN, 2}, {0.0, -0.0, 0.0}, {-INFINITY}})
        check(node("f32[2,23]"), {.values = {{0, row}}});
      check(node("i64[2,23]"), {.values = {{0, {-0x1p63, 0x1p40, 0x1p40 + 1}}}});
    }
  }
  EXPECT_EQ(offer_count("ArgMax(f64[4])"), 0);
}

TEST_P(Cuda, Movement) {
  for (const char* node :
       {"Concat(f32[2,3,4,5], f32[2,1,4,5], f32[2,0,4,5]) {axis = 1}", "Concat(i64[2,3], i64[2,4]) {axis = -1}",
        "Concat(f64[2,3], f64[1,3]) {axis = 0}", "Concat(bool[3], bool[2]) {axis = 0}", "Cast(f32[2,3,4]) {to = 10}",
        "Cast(bf16[9]) {to = 1}", "Cast(i64[3,5]) {to = 1}", "Cast(i64[9]) {to = 2}", "Cast(f32[9]) {to = 9}",
        "Cast(bool[9]) {to = 6}"}) {
    check(node, {.exact = true});
  }
  check_each_precision("Gather(f32[50,8]{...}, i64[2,7])", {.ranges = {{1, {-50, 49}}}});
  check("Gather(i16[3,6,2], i32[4]) {axis = 1}", {.ranges = {{1, {-6, 5}}}, .exact = true});
}

TEST_P(Cuda, LinesForEachSizeOfTeam) {
  for (int length : {1, 7, 8, 16, 17, 255, 256, 257, 2048, 2049}) {
    for (const char* node : {"Softmax(f32[3,{0}])", "LayerNormalization(f32[3,{0}], f32[{0}], f32[{0}])"})
      check(text(node, length), {.reduction_length = length});
  }
  for (const char* node : {"LogSoftmax(f32[2,7,3]) {axis = 1}", "RMSNormalization(f32[2,3,9], f32[9])",
                           "LayerNormalization(f32[2,3,9], f32[2,1,9]) {axis = 1}", "GlobalMaxPool(f32[2,3,4,5])",
                           "InstanceNormalization(f32[2,3,4,5], f32[3], f32[3])", "GlobalAveragePool(f32[2,3,4,5])"}) {
    check_each_precision(node);
  }
}

TEST_P(Cuda, Reductions) {
  for (const char* op : {"Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"}) {
    check(text("Reduce{}(f32[3,4,5], i64[2]{{0,2}})", op), {.ranges = {{0, {0.5, 2}}}});
    check(text("Reduce{}(f32[3,4], i64[1]{{1}}) {{keepdims = 0}}", op), {.values = {{0, {1, -2, 3, 4, NAN, 1, 2}}}});
    check(text("Reduce{}(f32[3,0], i64[1]{{1}})", op));
  }
}

TEST_P(Cuda, Pooling) {
  for (const char* node :
       {"MaxPool(f32[2,3,7,6]) {kernel_shape = [3,2], strides = [2,1], pads = [1,0,1,1], dilations = [1,2]}",
        "AveragePool(f32[1,3,7,8]) {kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1}",
        "AveragePool(f32[2,2,8]) {kernel_shape = [3], strides = [2], pads = [1,1], ceil_mode = 1, count_include_pad = "
        "1}",
        "AveragePool(f32[2,16,3,4]) {kernel_shape = [2,3], pads = [1,1,0,1]}",
        "MaxPool(f32[1,8,5,5]) {kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]}",
        "MaxPool(f32[1,2,4,3,5]) {kernel_shape = [2,2,3]}"}) {
    check_each_precision(node);
  }
}

TEST_P(Cuda, Convolution) {
  for (
      const char* node :
      {R"(fractile.FusedConv(f32[2,8,4,4], f32[8,8,3,3]{...}, f32[8], f32[2,8,4,4]) {pads = [1,1,1,1], activation = "relu"})",
       R"(fractile.FusedConv(f32[2,4,6,4], f32[8,2,3,1], f32[8]) {group = 2, activation = "gelu"})",
       "fractile.FusedConv(f32[2,8,4,4], f32[8,1,3,3], f32[8]) {group = 8}",
       "Conv(f32[2,3,7,6], f32[5,3,3,2], f32[5]) {pads = [1,0,2,1], strides = [2,1], dilations = [1,2]}",
       "Conv(f32[2,4,9], f32[8,4,3], f32[8]) {pads = [2,2], strides = [2]}", "Conv(f32[1,2,4,3,4], f32[4,2,2,2,3])",
       "Conv(f32[1,0,3,3], f32[2,0,1,1], f32[2])"}) {
    check_each_way(node, {.offers = {"conv.nchw", "conv.nhwc"}});
  }
}

TEST_P(Cuda, TransposedConvolution) {
  for (const char* node :
       {R"(fractile.FusedConv(f32[2,4,3,2], f32[4,3,2,2], f32[3], f32[2,3,6,4]) {transposed = 1, strides = [2,2],
           activation = "relu"})",
        "ConvTranspose(f32[1,4,3,3], f32[4,3,3,2], f32[6]) {group = 2, pads = [1,0,2,1], strides = [2,3], dilations = "
        "[1,2]}",
        "ConvTranspose(f32[1,2,3,3], f32[2,2,3,3]) {strides = [2,2], pads = [1,0,1,0], output_padding = [1,1]}",
        R"(ConvTranspose(f32[2,2,5], f32[2,3,3]) {strides = [2], auto_pad = "SAME_LOWER"})",
        "ConvTranspose(f32[1,2,2,2,3], f32[2,2,2,1,2]) {strides = [1,2,2]}",
        "ConvTranspose(f32[1,2,3], f32[2,2,2], f32[2]) {output_shape = [9]}"}) {
    check_each_way(node, {.offers = {"conv_transpose.nchw", "conv_transpose.nhwc"}});
  }
}

TEST_P(Cuda, Products) {
  for (const char* node :
       {R"(fractile.FusedMatMul(f32[2,4,16], f32[16,8], f32[8], f32[2,4,8]) {alpha = 0.5, activation = "relu"})",
        R"(fractile.FusedMatMul(f32[3,8], f32[16,8], f32[16]) {transposed_b = 1, activation = "gelu"})",
        R"(fractile.FusedMatMul(f32[3,8], f32[8,8]) {activation = "gelu_tanh"})",
        "fractile.FusedMatMul(f32[3,0], f32[0,5], f32[5])", "MatMul(f32[2,1,4,8], f32[3,8,2])",
        "MatMul(f32[4,8], f32[3,8,2])", "MatMul(f32[3,5,7], f32[3,7,3])", "MatMul(f32[8], f32[2,8,4])",
        "MatMul(f32[2,4,8], f32[8])", "MatMul(f32[8,1], f32[1,8])"}) {
    check_each_way(node);
  }
}

TEST_P(Cuda, Attention) {
  for (const char* inputs :
       {"f32[2,2,3,8], f32[2,2,5,8], f32[2,2,5,8]", "f32[1,2,3,8], f32[1,2,1,8], f32[1,2,1,8]",
        "f32[2,4,3,8], f32[2,2,4,8], f32[2,2,4,16]", "f32[2,4,3,8], f32[2,2,9,8], f32[2,2,9,8], f32[2,1,1,9]",
        "f32[2,2,1,8], f32[2,2,17,8], f32[2,2,17,8], f32[2,1,17]",
        "f32[1,3,2,5], f32[1,1,7,5], f32[1,1,7,3], f32[2,7]"}) {
    check_each_way(text("fractile.FusedAttention({}) {{scale = 0.3}}", inputs));
  }
}

// The rows are causal, hidden altogether, and hidden but for their end.
TEST_P(Cuda, AttentionTreatsMaskedRowsAsTheCpuDoes) {
  for (const char* attribute : {"scale = 1.0", "zero_masked_rows = 1", "zero_nan_weights = 1"}) {
    const auto node = [&](std::string_view masks) {
      return text("fractile.FusedAttention(f32[1,2,3,8], f32[1,1,3,8], f32[1,1,3,8], {}) {{{}}}", masks, attribute);
    };
    const auto rows = [](double h) { return std::vector<double>{0, h, h, h, h, h, h, h, 0}; };
    for (const double hidden : {-HUGE_VAL, -1e4, -3.0}) {
      check_precisions(*provider_, node("f32[3,3]"), {.values = {{3, rows(hidden)}}});
      check_precisions(*provider_, node("_, f32[3,3]"), {.values = {{4, rows(hidden)}}});
    }
    for (const double hidden : {kLowest, -1e9})
      check(node("f32[3,3]"), {.precision = Precision::kBFloat16, .values = {{3, rows(hidden)}}});
    // The last key and value are NaN, and filled in.
    std::vector<double> numbers(24, 0.5);
    numbers[3] = -1;
    numbers[16] = NAN;
    numbers[17] = INFINITY;
    for (const double fill : {-HUGE_VAL, -3.0}) {
      const std::vector<double> fills{0, 0, fill, fill, fill, fill, 0, fill, fill};
      check_precisions(*provider_, node("f32[3], f32[3,3]"), {.values = {{1, numbers}, {4, fills}}});
      check_precisions(*provider_, node("f32[3], f32[3,3]"), {.values = {{1, numbers}, {2, numbers}, {4, fills}}});
    }
  }
}

// There is room for two queries, and then for two of the batch. Neither divides the whole.
TEST_P(Cuda, AttentionInBlocks) {
  for (const int64_t most_scores : {20, 100}) {
    const SynchronousCuda provider(
        target_, [](const Call& /*call*/) { return ""; }, most_scores);
    check_precisions(provider,
                     "fractile.FusedAttention(f32[3,2,5,8], f32[3,1,5,8], f32[3,1,5,8], f32[2,5,5], f32[3,1,1,5]) "
                     "{zero_masked_rows = 1}",
                     {.values = {{4, {0, 0, -INFINITY, 0, -2, 0, 0}}}});
    check_precisions(provider, "fractile.FusedAttention(f32[3,2,5,3], f32[3,2,5,3], f32[3,2,5,3], f32[5])");
  }
}

TEST_P(Cuda, LibraryCallsAndPoolsTreatNaNAsTheModelDoes) {
  std::vector<double> numbers(32, 0.5);
  numbers[1] = NAN;
  for (const char* node :
       {R"(fractile.FusedMatMul(f32[4,8], f32[8,8], f32[8]) {activation = "relu"})",
        R"(fractile.FusedMatMul(f32[4,8], f32[8,8], f32[8]) {activation = "gelu_tanh"})",
        R"(fractile.FusedConv(f32[1,8,2,2], f32[8,8,1,1], f32[8]) {activation = "relu"})",
        R"(fractile.FusedConv(f32[1,8,2,2], f32[8,8,1,1]) {activation = "clip", activation_beta = 6.0})",
        R"(fractile.FusedConv(f32[1,8,2,2], f32[8,8,1,1]) {transposed = 1, activation = "relu"})",
        "MaxPool(f32[1,8,2,2]) {kernel_shape = [1,2]}", "GlobalMaxPool(f32[1,8,2,2])",
        "fractile.FusedAttention(f32[1,1,4,8], f32[1,1,4,8], f32[1,1,4,8]) {zero_nan_weights = 1}"}) {
    check_precisions(*provider_, node, {.values = {{0, numbers}}});
  }
}

TEST_P(Cuda, ARefusalIsReportedWithItsReason) {
  using enum Precision;
  const char* convolution = "Conv(f32[1,8,3,3], f32[8,8,1,1], f32[8])";
  const char* attention = "fractile.FusedAttention(f32[1,2,3,8], f32[1,2,4,8], f32[1,2,4,8], f32[4])";
  const auto refuse_narrow = [](const Call& call) {
    const auto* conv = std::get_if<cuda::DnnConvolution>(&call);
    return std::holds_alternative<cuda::DnnAttention>(call) || (conv && conv->x.dtype != DType::kFloat32) ? "no" : "";
  };
  EXPECT_EQ(fallbacks(refuse_all, "MatMul(f32[3,4], f32[4,2])", kFloat32),
            "a far slower kernel multiplies, since it is told to");
  EXPECT_EQ(fallbacks(refuse_all, convolution, kFloat32), "a far slower kernel convolves, since it is told to");
  EXPECT_EQ(fallbacks(refuse_all, attention, kFloat32), "a far slower kernel multiplies, since it is told to");
  EXPECT_EQ(fallbacks(refuse_narrow, convolution, kBFloat16), "|it convolves in float32, which is slower, since no");
  EXPECT_EQ(fallbacks(refuse_narrow, attention, kFloat16),
            "two products and a softmax compute it, which is slower, since no");
  // These are no failures, and neither are strides or addresses that need a copy.
  EXPECT_EQ(fallbacks(refuse_narrow, attention, kFloat32), "");
  for (const char* node : {convolution, attention}) EXPECT_EQ(fallbacks(refuse_epilogues, node, kFloat16), "");
}

TEST_P(Cuda, Bfloat16RoundsOnlyTheFactorsOfProducts) {
  for (const char* node : {"Relu(f32[9])", "Softmax(f32[9])", "Conv(f32[1,8,2,2], f32[8,1,1,1]{...}) {group = 8}"}) {
    for (const Signature& signature : offers(node, Precision::kBFloat16).signatures) {
      EXPECT_EQ(signature.precision, Precision::kFloat32) << node;
      EXPECT_TRUE(signature.inputs[0].dtype == DType::kFloat32 && signature.outputs[0].dtype == DType::kFloat32)
          << node;
    }
  }
  // Bfloat16 holds these factors, but not the result.
  for (const char* node : {"fractile.FusedMatMul(f32[2,8], f32[8,8]{...}, f32[8])",
                           "fractile.FusedConv(f32[1,8,1,2], f32[8,8,1,1]{...}, f32[8])"}) {
    const Signature signature = offers(node, Precision::kBFloat16).signatures.back();
    EXPECT_EQ(signature.precision, Precision::kBFloat16);
    for (const Port& port : {signature.inputs[0], signature.inputs[2], signature.outputs[0]})
      EXPECT_EQ(port.dtype, DType::kFloat32);
    check(node, {.precision = Precision::kBFloat16, .values = {{0, {256}}, {1, {1}}, {2, {0.375}}}, .exact = true});
  }
}

TEST(CudaVersion, OnlyARecentCudnnWillDo) {
  EXPECT_NO_THROW(cuda::require_dnn_version(91300));
  EXPECT_THROW(cuda::require_dnn_version(91299), Error);
}

TEST_P(Cuda, NormalizesRowsFarFromZero) {
  for (const std::vector<double>& row : {std::vector{1234.567}, {-3e37}, {1e6, 1e6 + 0.0625, 1e6 + 0.25}}) {
    check("LayerNormalization(f32[2,99], f32[99])", {.values = {{0, row}}});
    check("InstanceNormalization(f32[1,2,99], f32[2], f32[2])", {.values = {{0, row}}});
  }
}

}  // namespace
}  // namespace fractile
