#include "host_gpu.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

#include "libraries.hpp"

namespace fractile::cuda {
namespace {

using Work = std::vector<std::function<void()>>;

struct Memory {
  std::recursive_mutex mutex;
  std::map<const std::byte*, size_t> chunks;

  void protect(int access) const {
    for (const auto& [start, bytes] : chunks) mprotect(const_cast<std::byte*>(start), bytes, access);
  }
};
Memory& memory = *new Memory;

std::shared_ptr<std::byte> allocate_chunk(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw Error(ErrorKind::kOutOfMemory, "cuda is out of memory");
  const std::lock_guard lock(memory.mutex);
  memory.chunks[static_cast<std::byte*>(pages)] = bytes;
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) {
            const std::lock_guard relock(memory.mutex);
            memory.chunks.erase(start);
            munmap(start, bytes);
          }};
}

void run_on_device(const Work& work) {
  if (work.empty()) return;
  const std::lock_guard lock(memory.mutex);
  memory.protect(PROT_READ | PROT_WRITE);
  for (const auto& step : work) step();
  memory.protect(PROT_NONE);
}

// The members of a team take turns. Each turn gets one combine() further, as the earlier ones are then known.
struct Team {
  int member;
  int size;
  std::vector<std::variant<float, int64_t>>& combined;
  size_t known;
  mutable size_t calls = 0;

  struct Waits {};

  template <class T>
  T combine(Fold fold, T value) const {
    if (size == 1) return value;
    if (calls < known) return std::get<T>(combined[calls++]);
    if (combined.size() == known) {
      combined.emplace_back(value);
    } else {
      combined[known] = apply(fold, std::get<T>(combined[known]), value);
    }
    throw Waits();
  }
};

template <class AnyJob>
void run_line(const AnyJob& job, int64_t line, int team_size) {
  std::vector<std::variant<float, int64_t>> combined;
  for (size_t known = 0; known <= combined.size(); ++known) {
    for (int member = 0; member < team_size; ++member) {
      try {
        job(line, Team{member, team_size, combined, known});
      } catch (const Team::Waits&) {
      }
    }
  }
}

// Backwards, since a GPU keeps no order. Teams are slow here, so only the first line gets one.
template <class AnyJob>
void run_job(const AnyJob& job) {
  for (int64_t i = turn_count(job); i-- > 0;) {
    if constexpr (std::is_base_of_v<LineJob, AnyJob>) {
      run_line(job, i, i == 0 ? job.team_size() : 1);
    } else {
      take_turn(job, i);
    }
  }
}

class HostEvent final : public Event {
 public:
  bool is_reached() const override { return true; }
  void synchronize() const override {}
};

class HostStream final : public Stream {
 public:
  static HostStream& of(Stream& stream) { return dynamic_cast<HostStream&>(stream); }

  void enqueue(void (*function)(void*), void* argument) override {
    synchronize();
    function(argument);
  }
  void record(Event& /*event*/) override { synchronize(); }
  void wait(Event& /*event*/) override {}
  void synchronize() override {
    run_on_device(std::exchange(work, {}));
    report(fault);
  }

  Work work;
  Fault fault;
};

template <class Call>
class HostCall final : public LibraryCall {
 public:
  explicit HostCall(const Call& call) : call_(call) {}

  size_t workspace_bytes() const override { return kWorkspaceBytes; }

  void queue(const Tensors& tensors, void* workspace, Stream& stream) const override {
    require_aligned(tensors);
    HostStream::of(stream).work.emplace_back([call = call_, tensors, workspace] {
      std::memset(workspace, 0xFF, kWorkspaceBytes);
      evaluate(call, tensors);
    });
  }

 private:
  static constexpr size_t kWorkspaceBytes = 100;
  Call call_;
};

class HostGpu final : public Gpu {
 public:
  HostGpu() : Gpu(allocate_chunk) {}

  void copy_to_device(const void* host, void* device, size_t bytes) override {
    run_on_device({copy(host, device, bytes)});
  }
  void copy_to_host(const void* device, void* host, size_t bytes) override {
    run_on_device({copy(device, host, bytes)});
  }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<HostStream>(); }
  std::unique_ptr<Event> create_event() override { return std::make_unique<HostEvent>(); }
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override { return fractile::allocate(bytes); }

  void queue_copy(const void* from, void* to, size_t bytes, Stream& stream) override {
    HostStream::of(stream).work.push_back(copy(from, to, bytes));
  }

  bool holds(const void* address) const override {
    const auto* byte = static_cast<const std::byte*>(address);
    const std::lock_guard lock(memory.mutex);
    const auto after = memory.chunks.upper_bound(byte);
    return after != memory.chunks.begin() && byte < std::prev(after)->first + std::prev(after)->second;
  }

  void synchronize_default_stream() override {}

  Recording record(Stream& stream, FunctionRef<void()> queue) override {
    if (refusal() != nullptr) throw Error(ErrorKind::kRuntime, refusal());
    Work& work = HostStream::of(stream).work;
    Work earlier = std::exchange(work, {});
    queue();
    return [recorded = std::exchange(work, std::move(earlier))](Stream& later) {
      std::ranges::copy(recorded, std::back_inserter(HostStream::of(later).work));
    };
  }

  void queue(const Job& job, Stream& stream) override {
    HostStream::of(stream).work.emplace_back([job] { std::visit([](const auto& one) { run_job(one); }, job); });
  }

  Fault* fault_of(Stream& stream) override { return &HostStream::of(stream).fault; }

  Planned plan(const BlasProduct& call) override { return planned(call); }
  Planned plan(const DnnConvolution& call) override {
    return has_matching_extents(call) ? planned(call) : Planned{nullptr, "cuDNN finds that the extents do not match"};
  }
  Planned plan(const DnnAttention& call) override { return planned(call); }

 private:
  static const char* refusal() { return std::getenv("HOST_GPU_REFUSAL"); }

  template <class Call>
  static Planned planned(const Call& call) {
    return refusal() != nullptr ? Planned{nullptr, refusal()} : Planned{std::make_shared<HostCall<Call>>(call)};
  }

  static std::function<void()> copy(const void* from, void* to, size_t bytes) {
    return [=] { std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to)); };
  }
};

}  // namespace

std::shared_ptr<Gpu> host_gpu() {
  static const auto* const gpu = new auto(std::make_shared<HostGpu>());
  return *gpu;
}

}  // namespace fractile::cuda
