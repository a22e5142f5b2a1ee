// Times kernels on kinds of shapes that models have, with weights that come from memory as they do in a model.
// usage: fractile-kernels THREADS [FILTER]
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "kernels/gemm.hpp"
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
  Bench(Threads threads, std::string filter) : threads_(threads), filter_(std::move(filter)) {}

  void gemm(int64_t m, int64_t n, int64_t k, Activation activation = {}) {
    const Gemm gemm({.m = m, .n = n, .k = k, .packed_b = true, .a = {k}, .c = {n}, .activation = activation}, threads_);
    report(text("gemm {}x{}x{}", m, n, k), 2.0 * m * n * k, packed_matrix_bytes(k, n), gemm.estimate_ns(),
           [&](const float* weights) {
             gemm.run({input_.data(), weights, weights, nullptr, output_.data()}, workspace_.data());
           });
  }

 private:
  void report(const std::string& name, double flops, size_t weight_bytes, double estimate_ns,
              FunctionRef<void(const float*)> run) {
    if (name.find(filter_) == std::string::npos) return;
    const double peak = peak_gflops(threads_, 5);
    std::vector<double> times;
    for (double total_ns = 0; total_ns < 4e7 || times.size() < 5; total_ns += times.back()) {
      const float* weights = weights_.coldest(weight_bytes);
      times.push_back(time_ns([&] { run(weights); }));
    }
    std::sort(times.begin(), times.end());
    const double ns = times[times.size() / 4];
    std::printf("%-44s %9.1f us (estimate %4.2fx) %6.1f GFLOP/s, %3.0f%% of %3.0f; weights %4.1f GB/s\n", name.c_str(),
                ns / 1e3, estimate_ns / ns, flops / ns, 100 * flops / ns / peak, peak, weight_bytes / ns);
  }

  Threads threads_;
  std::string filter_;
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
}

}  // namespace
}  // namespace fractile::bench

int main(int argc, char** argv) {
  using namespace fractile;
  const int threads = argc >= 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1 || threads > Threads::kMax) {
    std::fprintf(stderr, "usage: fractile-kernels THREADS [FILTER]\n");
    return 2;
  }
  const FlushDenormals flush;
  bench::Bench bench(Threads(threads), argc > 2 ? argv[2] : "");
  bench::run_gemms(bench);
}
