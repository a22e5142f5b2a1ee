#include "base/platform/scratch_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"

namespace fractile {
namespace {

Error failure(const std::string& folder) {
  return {ErrorKind::kIo,
          text("{}: cannot use a temporary file there: {}; TMPDIR names another folder", folder, std::strerror(errno))};
}

}  // namespace

ScratchFile::ScratchFile() {
  const char* named = std::getenv("TMPDIR");
  folder_ = named != nullptr && *named != '\0' ? named : "/tmp";
  std::string path = folder_ + "/fractile-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw failure(folder_);
  unlink(path.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

void ScratchFile::write(std::size_t offset, std::string_view bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) throw failure(folder_);
    if (count > 0) done += count;
  }
}

std::string ScratchFile::read(std::size_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  for (std::size_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor_, &bytes[done], count - done, static_cast<off_t>(offset + done));
    if (got == 0 || (got < 0 && errno != EINTR)) throw failure(folder_);
    if (got > 0) done += got;
  }
  return bytes;
}

}  // namespace fractile
