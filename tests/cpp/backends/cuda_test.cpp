// The kernels of target cuda: on the host, and on a GPU where there is one.
#include "backends/cuda/cuda.hpp"

#include <cmath>

#include "backends/harness.hpp"
#include "host_gpu.hpp"

namespace fractile {
namespace {

// The harness launches without a stream, and expects the work to be done on return.
class Synchronous final : public Provider {
 public:
  explicit Synchronous(Target target) : target_(std::move(target)), stream_(target_.device->create_stream()) {}

  std::string_view name() const override { return "cuda"; }

  void offer(const Node& node, Offers& offers) const override {
    target_.providers[0]->offer(node, offers);
    for (Signature& signature : offers.signatures) {
      if (signature.kernel) signature.kernel = make_kernel(std::bind_front(&Synchronous::bind, this, signature.kernel));
    }
  }

 private:
  Task bind(const std::shared_ptr<const Kernel>& kernel, const BindArguments& arguments) const {
    Task task = kernel->bind(arguments);
    task.run = [this, run = task.run](Launch launch) {
      launch.stream = stream_.get();
      run(launch);
      stream_->synchronize();
    };
    return task;
  }

  Target target_;
  std::unique_ptr<Stream> stream_;
};

class Cuda : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      provider_.emplace(GetParam() == "host" ? cuda::target_on(cuda::host_gpu()) : cuda_target());
    } catch (const Error& error) {
      if (GetParam() == "host") throw;  // Only a real GPU may be absent.
      GTEST_SKIP() << error.what();
    }
  }

  void check(std::string_view node, const KernelCase& options = {}) const {
    check_kernels_once(*provider_, node, options);
  }
  void check_each_precision(std::string_view node, KernelCase options = {}) const {
    for (Precision precision : {Precision::kFloat32, Precision::kFloat16, Precision::kBFloat16}) {
      options.precision = precision;
      check(node, options);
    }
  }
  size_t offer_count(std::string_view node) const { return offers_for(*provider_, node).signatures.size(); }

  std::optional<Synchronous> provider_;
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
  EXPECT_EQ(offer_count("Relu(f32[2,5,3,4])"), 2);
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
  for (int length : {1, 4, 5, 31, 32, 33, 2048, 2049}) {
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
        "MaxPool(f32[1,2,4,3,5]) {kernel_shape = [2,2,3]}"}) {
    check_each_precision(node);
  }
}

// The harness ends each tensor at a page, so only those of whole 16-byte pieces are aligned for cuDNN.
TEST_P(Cuda, Convolution) {
  for (
      const char* node :
      {R"(fractile.FusedConv(f32[2,8,4,4], f32[8,8,3,3]{...}, f32[8], f32[2,8,4,4]) {pads = [1,1,1,1], activation = "relu"})",
       R"(fractile.FusedConv(f32[2,4,6,4], f32[8,2,3,1], f32[8]) {group = 2, activation = "gelu"})",
       "fractile.FusedConv(f32[2,8,4,4], f32[8,1,3,3], f32[8]) {group = 8}",
       "Conv(f32[2,3,7,6], f32[5,3,3,2], f32[5]) {pads = [1,0,2,1], strides = [2,1], dilations = [1,2]}",
       "Conv(f32[2,4,9], f32[8,4,3], f32[8]) {pads = [2,2], strides = [2]}", "Conv(f32[1,2,4,3,4], f32[4,2,2,2,3])",
       "Conv(f32[1,0,3,3], f32[2,0,1,1], f32[2])"}) {
    check_each_precision(node, {.offers = {"conv.nchw", "conv.nhwc"}});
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
    check_each_precision(node);
  }
}

TEST_P(Cuda, Attention) {
  for (const char* inputs : {"f32[2,2,3,8], f32[2,2,5,8], f32[2,2,5,8]", "f32[2,4,3,8], f32[2,2,4,8], f32[2,2,4,16]",
                             "f32[2,4,3,8], f32[2,2,4,8], f32[2,2,4,8], f32[2,1,1,4]",
                             "f32[1,3,2,5], f32[1,1,7,5], f32[1,1,7,3], f32[2,7]"}) {
    check_each_precision(text("fractile.FusedAttention({}) {{scale = 0.3}}", inputs));
  }
  check("fractile.FusedAttention(f32[1,1,2,4], f32[1,1,2,4], f32[1,1,2,4], f32[2,2]) {zero_masked_rows = 1}",
        {.values = {{3, {0, -INFINITY, -INFINITY, -INFINITY}}}});
  // The last key and value are NaN, and filled in.
  const std::vector<double> numbers{1, 2, -1, 0.5, NAN, INFINITY};
  for (const char* attribute : {"scale = 2.0", "zero_masked_rows = 1", "zero_nan_weights = 1"}) {
    for (const double fill : {-HUGE_VAL, -3.0}) {
      const std::string node =
          text("fractile.FusedAttention(f32[2,4,2,2], f32[2,2,3,2], f32[2,2,3,2], f32[3], f32[2,3]) {{{}}}", attribute);
      check(node, {.values = {{1, numbers}, {4, {0, 0, fill, fill, fill, fill}}}});
      check(node, {.values = {{1, numbers}, {2, numbers}, {4, {0, 0, fill, fill, fill, fill}}}});
    }
  }
}

// These operands are aligned, so the libraries could take them.
TEST_P(Cuda, LibraryCallsTreatNaNAsTheModelDoes) {
  std::vector<double> numbers(32, 0.5);
  numbers[1] = NAN;
  for (const char* node :
       {R"(fractile.FusedMatMul(f32[4,8], f32[8,8], f32[8]) {activation = "relu"})",
        R"(fractile.FusedConv(f32[1,8,2,2], f32[8,8,1,1], f32[8]) {activation = "relu"})",
        "fractile.FusedAttention(f32[1,1,4,8], f32[1,1,4,8], f32[1,1,4,8]) {zero_nan_weights = 1}"}) {
    check_each_precision(node, {.values = {{0, numbers}}});
  }
}

TEST_P(Cuda, NormalizesRowsFarFromZero) {
  for (const std::vector<double>& row : {std::vector{1234.567}, {-3e37}, {1e6, 1e6 + 0.0625, 1e6 + 0.25}}) {
    check("LayerNormalization(f32[2,99], f32[99])", {.values = {{0, row}}});
    check("InstanceNormalization(f32[1,2,99], f32[2], f32[2])", {.values = {{0, row}}});
  }
}

}  // namespace
}  // namespace fractile
