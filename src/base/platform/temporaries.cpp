#include "base/platform/temporaries.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <random>
#include <set>

#include "base/text.hpp"

namespace fractile {
namespace {

constexpr int kEndingSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGXCPU};

struct List {
  std::mutex mutex;
  std::set<std::string> paths;
  // A handler cannot wait for the mutex. It leaves its signal to whoever has set `is_busy`.
  std::atomic<bool> is_busy = false;
  std::atomic<int> signal = 0;
};

List& list() {
  static List* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { instance = new List; });  // A child must not remove its parent's files.
    return new List;
  }();
  return *instance;
}

void end_if_signalled() {
  const int signal = list().signal;
  if (signal == 0 || list().is_busy.exchange(true)) return;
  for (const std::string& path : list().paths) unlink(path.c_str());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  _exit(128 + signal);  // This thread may block the signal.
}

void on_signal(int signal) {
  list().signal = signal;
  end_if_signalled();
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : kEndingSignals) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART | SA_NODEFER;
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

Temporaries::Temporaries() {
  list().mutex.lock();
  while (list().is_busy.exchange(true)) pause();  // Another thread is ending the process.
}

Temporaries::~Temporaries() {
  if (list().paths.empty()) replace_handlers(on_signal, SIG_DFL);
  list().is_busy = false;
  end_if_signalled();
  list().mutex.unlock();
}

std::string Temporaries::add_beside(const std::string& path) {
  if (list().paths.empty()) replace_handlers(SIG_DFL, on_signal);
  std::random_device random;
  const std::string name = text(".fractile-{:08x}{:08x}.tmp", random(), random());
  return *list().paths.insert(std::filesystem::absolute(path).replace_filename(name)).first;
}

void Temporaries::remove(const std::string& temporary) {
  if (list().paths.erase(temporary) != 0) unlink(temporary.c_str());
}

}  // namespace fractile
