// Layout conversions and casts on one thread, as a share of memcpy's speed on as many bytes.
// Usage: fractile-trans_data [MEGABYTES]

#include "kernels/copy/trans_data.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "base/platform/memory.hpp"
#include "base/text.hpp"

namespace fractile::kernels {
namespace {

double time_ns(FunctionRef<void()> action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

class Bench {
 public:
  explicit Bench(int64_t bytes) : bytes_(bytes) {
    std::memset(source_.get(), 1, 2 * bytes);
    std::memset(destination_.get(), 1, 2 * bytes);
  }

  // The first extent of `shape` is chosen to fill the benchmark's size.
  void both_ways(std::string_view format, Shape shape, DType host, DType device) const {
    shape[0] = std::max<int64_t>(bytes_ / (shape.product(1) * size_of(host)), 1);
    const Layout layout = Layout::named(format, device);
    const size_t host_bytes = checked_bytes(shape, size_of(host));
    const size_t device_bytes = checked_bytes(layout.physical_shape(shape), size_of(device));
    if (std::max(host_bytes, device_bytes) > static_cast<size_t>(2 * bytes_)) return;
    const size_t bytes = (host_bytes + device_bytes) / 2;
    fmt::print("{}\n", text("{:<10} {:<18} {:>4} {:>4}   to: {}   from: {}", format, shape, short_name(host),
                            short_name(device), measure(TransData(shape, Layout(), host, layout, device), bytes),
                            measure(TransData(shape, layout, device, Layout(), host), bytes)));
  }

 private:
  // The two alternate, so that a busy machine slows both.
  std::string measure(const TransData& conversion, size_t bytes) const {
    double best_ns = 1e18;
    double memcpy_ns = 1e18;
    for (int64_t round = 0; round < std::max<int64_t>(3, (64 << 20) / bytes_); ++round) {
      memcpy_ns = std::min(memcpy_ns, time_ns([&] { std::memcpy(destination_.get(), source_.get(), bytes); }));
      best_ns = std::min(best_ns, time_ns([&] { conversion.run(source_.get(), destination_.get()); }));
    }
    return text("{:5.1f} GB/s {:4.2f}x memcpy {:4.1f}x estimate", bytes / best_ns, memcpy_ns / best_ns,
                best_ns / conversion.estimate_ns());
  }

  int64_t bytes_;
  std::shared_ptr<std::byte> source_ = allocate_pages(2 * bytes_);
  std::shared_ptr<std::byte> destination_ = allocate_pages(2 * bytes_);
};

void run(double megabytes) {
  using enum DType;
  const Bench bench(static_cast<int64_t>(megabytes * (1 << 20)));
  for (const auto& [host, device] :
       {std::pair{kFloat32, kFloat32}, {kFloat16, kFloat16}, {kInt8, kInt8}, {kFloat32, kFloat16}}) {
    bench.both_ways("NC1HWC0", {0, 64, 128, 128}, host, device);
    bench.both_ways("NC1HWC0", {0, 64, 56, 56}, host, device);
    bench.both_ways("NC1HWC0", {0, 250, 13, 13}, host, device);
    bench.both_ways("FRACTAL_NZ", {0, 4096}, host, device);
    bench.both_ways("FRACTAL_NZ", {0, 1001}, host, device);
  }
  bench.both_ways("NHWC", {0, 64, 28, 28}, kFloat32, kFloat32);
  bench.both_ways("FRACTAL_Z", {0, 256, 3, 3}, kFloat16, kFloat16);
  bench.both_ways("ND", {0, 1024}, kFloat32, kFloat16);
  bench.both_ways("ND", {0, 1024}, kFloat32, kBFloat16);
}

}  // namespace
}  // namespace fractile::kernels

int main(int argc, char** argv) { fractile::kernels::run(argc > 1 ? std::max(std::atof(argv[1]), 0.01) : 64); }
