#include "base/platform/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/platform/memory.hpp"

namespace fractile {
namespace {

Error io_error(std::string_view action, const std::string& path, std::string_view reason = std::strerror(errno)) {
  return {ErrorKind::kIo, text("{}: cannot {}: {}", path, action, reason)};
}

std::string stamp_of(const struct stat& status) {
  return text("{}:{}:{}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

// The live mappings, by address. Releasing any other memory would zero it.
struct Mappings {
  std::mutex mutex;
  std::map<const char*, const char*> begin_by_end;
};

Mappings& mappings() {
  static auto* const instance = new Mappings;
  return *instance;
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) throw io_error("open", path);
  if (!S_ISREG(status.st_mode)) throw io_error("open", path, "it is not a regular file");
  stamp_ = stamp_of(status);
  if (status.st_size == 0) return;
  const void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (address == MAP_FAILED) throw io_error("map", path);
  bytes_ = {static_cast<const char*>(address), static_cast<std::size_t>(status.st_size)};
  const std::lock_guard lock(mappings().mutex);
  mappings().begin_by_end[bytes_.data() + bytes_.size()] = bytes_.data();
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  const std::lock_guard lock(mappings().mutex);
  mappings().begin_by_end.erase(bytes_.data() + bytes_.size());
  munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::shared_ptr<const std::string> hold_file(const std::string& path) {
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) throw io_error("open", path);
  const auto held = std::make_shared<std::pair<Descriptor, std::string>>();
  held->first.number = number;
  held->second = text("/proc/self/fd/{}", number);
  return {held, &held->second};
}

std::string file_stamp(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? stamp_of(status) : "";
}

void release_file_pages(const void* data, std::size_t bytes) {
  const char* begin = static_cast<const char*>(data);
  const std::lock_guard lock(mappings().mutex);
  const auto mapping = mappings().begin_by_end.lower_bound(begin + bytes);
  if (mapping == mappings().begin_by_end.end() || mapping->second > begin) return;
  // One fault may have mapped a whole huge page of the file, and with it neighbours that were released before.
  const auto [file_end, file] = *mapping;
  const std::size_t first = (begin - file) / kHugePage * kHugePage;
  const std::size_t last =
      std::min<std::size_t>((begin + bytes - file + kHugePage - 1) / kHugePage * kHugePage, file_end - file);
  madvise(const_cast<char*>(file + first), last - first, MADV_DONTNEED);
}

}  // namespace fractile
