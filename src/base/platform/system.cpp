#include "base/platform/system.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "base/error.hpp"

namespace fractile {

std::int64_t reported_l2_bytes() { return sysconf(_SC_LEVEL2_CACHE_SIZE); }

// getrusage() would count the parent's memory before exec().
std::size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes << 10;
}

void name_this_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

std::shared_ptr<void> lock_folder(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) continue;
  return {nullptr, [descriptor](void*) {
            flock(descriptor, LOCK_UN);  // A child process may hold the descriptor too.
            close(descriptor);
          }};
}

std::shared_ptr<void> load_library(const std::string& path) {
  // Without a slash the loader would search the system's folders, and might find another library.
  const std::string exact = path.find('/') == std::string::npos ? "./" + path : path;
  void* handle = dlopen(exact.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw Error(ErrorKind::kIo, text("{}: cannot load it as a plugin: {}", path, dlerror()));
  return {handle, dlclose};
}

void* find_symbol(const std::shared_ptr<void>& library, const char* name) { return dlsym(library.get(), name); }

}  // namespace fractile
