// Prints the measured multiply-add peak of the active instruction set, in GFLOP/s.
#include <cstdio>
#include <cstdlib>

#include "measure.hpp"

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1 || threads > fractile::Threads::kMax) {
    std::fprintf(stderr, "usage: fractile-peak THREADS\n");
    return 2;
  }
  std::printf("%.1f\n", fractile::bench::peak_gflops(fractile::Threads(threads), 100));
}
