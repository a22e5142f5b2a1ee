// Times kernels on kinds of shapes that models have, with weights that come from memory as they do in a model.
// usage: fractile-kernels THREADS [PART_OF_NAME]...
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/platform/memory.hpp"
#include "base/text.hpp"
#include "kernels/conv/conv.hpp"
#include "kernels/gemm/gemm.hpp"
#include "measure.hpp"

namespace fractile::bench {
namespace {

using namespace kernels;

// Pages of small, ordinary numbers.
class Pool {
 public:
  explicit Pool(size_t bytes) : bytes_(bytes), memory_(allocate_pages(bytes)) {
    std::fill_n(data(), bytes / sizeof(float), 0.01F);
  }
  float* data() const { return reinterpret_cast<float*>(memory_.get()); }
  // The part that has gone unused for longest.
  float* coldest(size_t bytes) {
    if (next_ + bytes > bytes_) next_ = 0;
    float* part = data() + next_ / sizeof(float);
    next_ += round_up(bytes, kAlignment);
    return part;
  }

 private:
  size_t bytes_;
  std::shared_ptr<std::byte> memory_;
  size_t next_ = 0;
};

class Bench {
 public:
  Bench(Threads threads, std::vector<std::string> filters) : threads_(threads), filters_(std::move(filters)) {}

  void gemm(int64_t m, int64_t n, int64_t k, Activation activation = {}) {
    for (const bool is_paired : {false, true}) {
      if (is_paired && !gains_by_pairs(k, n)) return;
      const Gemm gemm({.m = m,
                       .n = n,
                       .k = k,
                       .packed_b = true,
                       .a = {k},
                       .c = {n},
                       .activation = activation,
                       .is_paired = is_paired},
                      threads_);
      const int64_t floats = is_paired ? paired_kernels().packed_floats(k, n) : product_kernels().packed_floats(k, n);
      report(text("gemm{} {}x{}x{} a{}", is_paired ? ".paired" : "", m, n, k, static_cast<int>(activation.kind)),
             2.0 * m * n * k, floats * sizeof(float), gemm.estimate_ns(), [&](const float* weights) {
               gemm.run({input_.data(), weights, weights, nullptr, output_.data()}, workspace_.data());
             });
    }
  }

  // With every algorithm that applies, in both of the fast layouts.
  void conv(ConvProblem problem) {
    const bool first_layer = problem.in_channels < 4;
    for (ConvAlgorithm algorithm : conv_algorithms(problem)) {
      if (algorithm == ConvAlgorithm::kDirect && problem.groups == problem.in_channels) continue;
      if (algorithm == ConvAlgorithm::kPaired &&
          !gains_by_pairs(problem.taps() * problem.in_channels, problem.out_channels))
        continue;
      for (ImageLayout layout : {ImageLayout::kChannelsLast, ImageLayout::kBlocked}) {
        problem.input_layout = first_layer ? ImageLayout::kPlain : layout;
        problem.output_layout = layout;
        if (std::ranges::count(conv_algorithms(problem), algorithm) != 0) conv(algorithm, problem);
      }
    }
  }

 private:
  void conv(ConvAlgorithm algorithm, const ConvProblem& p) {
    const auto conv = make_conv(algorithm, p, threads_);
    const int64_t pixels = p.transposed ? p.height.input * p.width.input : p.height.output * p.width.output;
    report(text("{} {} {}x{} {}>{} k{} s{}", algorithm, p.output_layout == ImageLayout::kBlocked ? "blocked" : "nhwc",
                p.height.input, p.width.input, p.in_channels, p.out_channels, p.width.kernel, p.width.stride),
           2.0 * pixels * p.taps() * p.out_channels * p.group_inputs(), packed_filter_bytes(algorithm, p),
           conv->estimate_ns(), [&](const float* weights) {
             conv->run({input_.data(), weights, weights, nullptr, output_.data()}, workspace_.data());
           });
  }

  void report(const std::string& name, double flops, size_t weight_bytes, double estimate_ns,
              FunctionRef<void(const float*)> run) {
    if (std::ranges::none_of(filters_, [&](const std::string& part) { return name.find(part) != name.npos; })) return;
    // Other tenants of a core only ever slow it down, so the best times say most about the code.
    double peak = 0;
    std::vector<double> times;
    for (double total_ns = 0; total_ns < 4e7 || times.size() < 5; total_ns += times.back()) {
      if (std::has_single_bit(times.size() + 1)) peak = std::max(peak, peak_gflops(threads_, 1));
      const float* weights = weights_.coldest(weight_bytes);
      times.push_back(time_ns([&] { run(weights); }));
    }
    std::sort(times.begin(), times.end());
    const double ns = times[times.size() / 10];
    std::printf("%-44s %9.1f us (estimate %4.2fx) %6.1f GFLOP/s, %3.0f%% of %3.0f; weights %4.1f GB/s\n", name.c_str(),
                ns / 1e3, estimate_ns / ns, flops / ns, 100 * flops / ns / peak, peak, weight_bytes / ns);
  }

  Threads threads_;
  std::vector<std::string> filters_;
  Pool weights_{128 << 20};
  Pool input_{32 << 20};
  Pool output_{32 << 20};
  Pool workspace_{16 << 20};
};

void run_gemms(Bench& bench) {
  for (int64_t m : {1, 4, 16, 128, 4096}) {
    bench.gemm(m, 384, 384);
    bench.gemm(m, 1536, 384, {Activation::Kind::kGelu});
    bench.gemm(m, 384, 1536);
  }
  for (int64_t m : {1, 197}) {
    bench.gemm(m, 3072, 768);
    bench.gemm(m, 768, 3072);
  }
  bench.gemm(1024, 1024, 1024);
  for (auto kind : {Activation::Kind::kNone, Activation::Kind::kHardSwish, Activation::Kind::kSilu,
                    Activation::Kind::kGelu, Activation::Kind::kGeluTanh}) {
    bench.gemm(784, 256, 40, {kind, 1, 0.5F});
  }
}

ConvProblem square(int64_t size, int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  const ConvAxis axis{size, size / stride, kernel, stride, 1, kernel / 2};
  return {.in_channels = in,
          .out_channels = out,
          .groups = groups,
          .height = axis,
          .width = axis,
          .activation = {Activation::Kind::kRelu}};
}

void run_convolutions(Bench& bench) {
  bench.conv(square(224, 3, 64, 7, 2));
  bench.conv(square(224, 3, 32, 3, 2));
  for (int64_t size = 56, channels = 64; size >= 7; size /= 2, channels *= 2) {
    bench.conv(square(size, channels, channels, 3));
    bench.conv(square(size, channels, 4 * channels, 1));
    bench.conv(square(size, 4 * channels, channels, 1));
  }
  bench.conv(square(28, 128, 256, 3, 2));
  bench.conv(square(112, 16, 96, 1));
  bench.conv(square(56, 144, 24, 1));
  bench.conv(square(112, 96, 96, 3, 2, 96));
  bench.conv(square(56, 144, 144, 3, 1, 144));
  bench.conv(square(14, 384, 384, 3, 1, 384));
  bench.conv(square(14, 672, 672, 5, 1, 672));
  bench.conv(square(56, 96, 96, 7, 1, 96));
  bench.conv(square(56, 128, 128, 3, 1, 32));
  bench.conv({.in_channels = 32,
              .out_channels = 1,
              .width = {51200, 51200, 7, 1, 1, 3},
              .output_layout = ImageLayout::kChannelsLast});
  bench.conv({.in_channels = 64, .out_channels = 64, .width = {12800, 12800, 7, 1, 3, 9}});
  bench.conv({.in_channels = 256, .out_channels = 128, .width = {200, 1600, 16, 8, 1, 4}, .transposed = true});
}

}  // namespace
}  // namespace fractile::bench

int main(int argc, char** argv) {
  using namespace fractile;
  const int threads = argc >= 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1 || threads > Threads::kMax) {
    std::fprintf(stderr, "usage: fractile-kernels THREADS [PART_OF_NAME]...\n");
    return 2;
  }
  const FlushDenormals flush;
  bench::Bench bench(Threads(threads),
                     argc > 2 ? std::vector<std::string>(argv + 2, argv + argc) : std::vector<std::string>{""});
  bench::run_gemms(bench);
  bench::run_convolutions(bench);
}
