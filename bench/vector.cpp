// Times attention and the kernels that memory bounds, with warm caches, beside their cost formulas.
// usage: fractile-vector THREADS [FILTER]
#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/platform/memory.hpp"
#include "base/text.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/image/pool.hpp"
#include "kernels/image/resize.hpp"
#include "kernels/vector/elementwise.hpp"
#include "kernels/vector/normalize.hpp"
#include "kernels/vector/reduce.hpp"
#include "kernels/vector/softmax.hpp"
#include "measure.hpp"

namespace fractile::bench {
namespace {

using namespace kernels;

class Bench {
 public:
  enum class Mask { kNone, kPerKey, kFull, kFill };

  Bench(Threads threads, std::string filter) : threads_(threads), filter_(std::move(filter)) {
    for (int64_t i = 0; i < kFloats; ++i) input_[i] = static_cast<float>(i * 37 % 101 - 50) / 50;
  }

  // Queries, keys and values lie as one projection leaves them: [rows, 3, heads, size].
  void attention(int64_t heads, int64_t queries, int64_t keys, int64_t size, Mask mask = Mask::kNone) {
    const int64_t width = heads * size;
    const HeadStrides strides{0, size, 3 * width};
    AttentionProblem p{1, heads, heads, queries, keys, size, size, 0.125F, strides, strides, strides, {0, size, width}};
    p.has_mask = mask == Mask::kPerKey || mask == Mask::kFull;
    p.mask.row = mask == Mask::kFull ? keys : 0;
    p.has_fill = mask == Mask::kFill;
    p.fill.row = keys;
    const Attention kernel(p, threads_);
    const char* const masks[] = {"", "key mask", "full mask", "full fill"};
    const auto name = text("attention {}x{}x{}x{} {}", heads, queries, keys, size, masks[static_cast<int>(mask)]);
    report(name, Attention::estimate_ns(p), 4 * width * queries * keys, 2 * width * (queries + keys), [&] {
      kernel.run({input_, input_ + width, input_ + 2 * width, input_, output_, input_}, workspace_);
    });
  }

  // The speed for attention to approach.
  void gemm(int64_t m, int64_t n, int64_t k) {
    const Gemm kernel({.m = m, .n = n, .k = k, .packed_b = true, .a = {k}, .c = {n}}, threads_);
    report(text("gemm {}x{}x{}, beside attention", m, n, k), kernel.estimate_ns(), 2 * m * n * k, m * k + k * n + m * n,
           [&] { kernel.run({.a = input_, .b = input_ + m * k, .c = output_}, workspace_); });
  }

  // activation(a + b), with b broadcast as `strides` say.
  void add(const Shape& shape, const Shape& strides, Activation::Kind kind) {
    ElementwiseProblem p{{}, shape, {dense_strides(shape), strides}, dense_strides(shape)};
    const int sum = p.program.apply("Add", {p.program.input(), p.program.input()});
    if (kind != Activation::Kind::kNone) p.program.activate({kind, 1}, sum);
    const Elementwise kernel(p, threads_);
    const void* inputs[] = {input_, input_ + shape.product()};
    report(text("add {} by {}, {} steps", shape, strides, p.program.steps().size()), Elementwise::estimate_ns(p), 0,
           2 * shape.product(), [&] { kernel.run(inputs, output_); });
  }

  void lines(int64_t rows, int64_t columns) {
    const SoftmaxProblem softmax{rows, columns};
    report(text("softmax {}x{}", rows, columns), Softmax::estimate_ns(softmax), 0, 2 * rows * columns,
           [&, kernel = Softmax(softmax, threads_)] { kernel.run(input_, output_); });
    const LayerNormProblem norm{rows, columns};
    report(text("layer norm {}x{}", rows, columns), LayerNorm::estimate_ns(norm), 0, 2 * rows * columns,
           [&, kernel = LayerNorm(norm, threads_)] {
             kernel.run({input_, input_, input_, output_});
           });
  }

  void images(int64_t channels, int64_t side, int64_t block) {
    const Image large = Image::dense(1, channels, side, side, block);
    const Image small = Image::dense(1, channels, side / 2, side / 2, block);
    const std::string shape = text("{}x{}x{} in blocks of {}", channels, side, side, block);
    const PoolProblem pool{PoolProblem::Kind::kMax, large, small, {3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}};
    report("max pool " + shape, Pool::estimate_ns(pool), 0, large.size() + small.size(),
           [&, kernel = Pool(pool, threads_)] { kernel.run(input_, output_, workspace_); });
    const ReduceProblem mean{Reduction::kMean, large.planes(), large.pixels(), large.block};
    report("global pool " + shape, Reduce::estimate_ns(mean), 0, large.size(),
           [&, kernel = Reduce(mean, threads_)] { kernel.run(input_, output_); });
    const ChannelNormProblem norm{large};
    report("instance norm " + shape, ChannelNorm::estimate_ns(norm), 0, 2 * large.size(),
           [&, kernel = ChannelNorm(norm, threads_)] {
             kernel.run({input_, input_, input_, output_}, workspace_);
           });
    for (bool linear : {false, true}) {
      ResizeTaps taps{linear ? 2 : 1};
      for (int64_t i = 0; i < side * taps.taps; ++i) {
        taps.indices.push_back(std::min(i / taps.taps / 2 + i % taps.taps, side / 2 - 1));
        taps.weights.push_back(0.5F);
      }
      const ResizeProblem resize{DType::kFloat32, small, large, taps, taps};
      report((linear ? "linear resize " : "nearest resize ") + shape, Resize::estimate_ns(resize), 0,
             large.size() + small.size(),
             [&, kernel = Resize(resize, threads_)] { kernel.run(input_, output_, workspace_); });
    }
  }

 private:
  static constexpr int64_t kFloats = 4 << 20;

  void report(const std::string& name, double estimate_ns, int64_t flops, int64_t floats, FunctionRef<void()> run) {
    if (name.find(filter_) == std::string::npos) return;
    double ns = time_ns(run);
    double spent_ns = 0;
    for (int trial = 0; trial < 5 || spent_ns < 3e7; ++trial) {
      const double trial_ns = time_ns(run);
      ns = std::min(ns, trial_ns);
      spent_ns += trial_ns;
    }
    std::printf("%-52s %9.1f us (one thread's estimate %8.1f) %6.1f GB/s", name.c_str(), ns / 1e3, estimate_ns / 1e3,
                4.0 * static_cast<double>(floats) / ns);
    const double gflops = static_cast<double>(flops) / ns;
    if (flops > 0) std::printf(" %6.1f GFLOP/s, %3.0f%% of peak", gflops, 100 * gflops / peak_gflops(threads_, 10));
    std::puts("");
  }

  Threads threads_;
  std::string filter_;
  std::shared_ptr<std::byte> memory_ = allocate_pages(3 * kFloats * sizeof(float));
  float* input_ = reinterpret_cast<float*>(memory_.get());
  float* output_ = input_ + kFloats;
  float* workspace_ = output_ + kFloats;
};

void run_all(Bench bench) {
  using enum Bench::Mask;
  using Kind = Activation::Kind;
  bench.gemm(128, 384, 384);
  for (Bench::Mask mask : {kNone, kPerKey, kFull, kFill}) bench.attention(12, 128, 128, 32, mask);
  bench.attention(12, 16, 16, 32, kPerKey);
  bench.attention(12, 197, 197, 64);
  bench.attention(6, 1500, 1500, 64);
  for (int64_t queries : {1, 4, 6}) bench.attention(12, queries, 256, 64, kPerKey);

  const int64_t lanes = float_lanes();
  bench.add({128, 384}, {384, 1}, Kind::kNone);
  bench.add({128, 384}, {0, 1}, Kind::kGelu);
  bench.add({6, 28, 28, lanes}, {lanes, 0, 0, 1}, Kind::kNone);
  bench.add({72, 7, 7, lanes}, {lanes, 0, 0, 1}, Kind::kNone);
  bench.add({1152, 7, 7}, {1, 0, 0}, Kind::kNone);
  bench.lines(128, 384);
  bench.lines(3136, 96);
  for (int64_t block : {int64_t{1}, lanes}) {
    bench.images(64, 112, block);
    bench.images(512, 8, block);
  }
}

}  // namespace
}  // namespace fractile::bench

int main(int argc, char** argv) {
  using namespace fractile;
  bench::run_all(bench::Bench(Threads(argc > 1 ? std::max(1, std::atoi(argv[1])) : 1), argc > 2 ? argv[2] : ""));
}
