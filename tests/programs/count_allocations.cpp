// count_allocations TARGET MODEL INPUT.npy...: prints how often a run at a bound shape calls the allocator, with
// outputs given and without, and how often making those outputs alone does.
// Given the inputs of several runs, it prints for each run in turn how much more often it does so than its outputs
// need.
// count_allocations generate FOLDER: prints how often each generated token does so.
#include <atomic>
#include <cstdio>

#include "fractile/generator.hpp"
#include "fractile/tools.hpp"

namespace {
std::atomic<long> allocations = 0;
}

// NOLINTBEGIN
#define COUNTED(name, real, parameters, arguments) \
  extern "C" void* real parameters;                \
  extern "C" FRACTILE_API void* name parameters noexcept { return ++allocations, real arguments; }
COUNTED(malloc, __libc_malloc, (size_t bytes), (bytes))
COUNTED(calloc, __libc_calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(realloc, __libc_realloc, (void* block, size_t bytes), (block, bytes))
COUNTED(aligned_alloc, __libc_memalign, (size_t alignment, size_t bytes), (alignment, bytes))
// NOLINTEND

namespace {

long count(auto work) {
  const long before = allocations;
  work();
  return allocations - before;
}

long count_making(std::vector<fractile::Data>& outputs) {
  return count([&] {
    for (fractile::Data& output : outputs) output = fractile::Tensor(output.tensor().dtype(), output.tensor().shape());
  });
}

void count_runs(const fractile::Session& session, std::span<const fractile::Data> inputs) {
  for (const size_t size = session.inputs().size(); !inputs.empty(); inputs = inputs.subspan(size)) {
    std::vector<fractile::Data> made(session.outputs().size());
    const long running = count([&] { session.run(inputs.first(size), made); });
    std::printf("%ld\n", running - count_making(made));
  }
}

void count_tokens(const fractile::Generator& generator) {
  const std::vector<fractile::Token> prompt{1, 2, 3};
  // A short answer first, so that the cache has to grow.
  generator.generate_batch({&prompt, 1}, {.max_tokens = 3, .stop = std::vector<fractile::Token>()});
  fractile::Generation generation = generator.generate(prompt, {.max_tokens = 300,
                                                                .temperature = 1,
                                                                .top_k = 50,
                                                                .top_p = 0.9,
                                                                .repetition_penalty = 1.1,
                                                                .stop = std::vector<fractile::Token>(),
                                                                .draft = false});
  while (generation.end() == fractile::Generation::End::kNotYet)
    std::printf("%ld\n", count([&] { generation.next(); }));
}

}  // namespace

int main(int argc, char** argv) {
  if (argv[1] == std::string_view("generate")) {
    count_tokens(fractile::Generator(argv[2], {.threads = 2}));
    return 0;
  }
  const fractile::Session session(argv[2], {.target = argv[1], .threads = 2});
  std::vector<fractile::Data> inputs;
  for (int i = 3; i < argc; ++i) inputs.emplace_back(fractile::load_npy(argv[i]));
  if (inputs.size() > session.inputs().size()) {
    count_runs(session, inputs);
    return 0;
  }
  std::vector<fractile::Data> given(session.outputs().size());
  std::vector<fractile::Data> made(given.size());
  session.run(inputs, given);
  session.run(inputs, given);

  const long filling = count([&] { session.run(inputs, given); });
  const long making = count([&] { session.run(inputs, made); });
  const long outputs_alone = count_making(made);
  std::printf("%ld %ld %ld\n", filling, making, outputs_alone);
}
