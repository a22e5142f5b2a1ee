#include "base/platform/file_writer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/platform/temporaries.hpp"

namespace fractile {
namespace {

Error cannot_write(const std::string& path, std::string_view reason = std::strerror(errno)) {
  return {ErrorKind::kIo, text("{}: cannot write: {}", path, reason)};
}

// The lock on the temporaries guards these too.
std::map<std::pair<dev_t, ino_t>, std::string>& protected_roles(const Temporaries& /*lock*/) {
  static auto* const roles = new std::map<std::pair<dev_t, ino_t>, std::string>;
  return *roles;
}

// The permissions of the file at `path`, if there is one. Throws if it must stay.
std::optional<mode_t> replaced_mode(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode)) throw cannot_write(path, "it is not a regular file");
  const Temporaries lock;
  const auto& roles = protected_roles(lock);
  if (const auto found = roles.find({status.st_dev, status.st_ino}); found != roles.end())
    throw invalid_argument("{}: writing it would replace {}", path, found->second);
  return status.st_mode & 0666;
}

bool write_at(int descriptor, size_t offset, std::string_view bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += written;
  }
  return true;
}

// The files are in place by now, so a folder that cannot be read or synced is no failure.
void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = open((folder / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

std::filesystem::path folder_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

// Makes changes with signals held back, and takes them back unless it is told to keep them.
class Changes {
 public:
  Changes() = default;
  Changes(const Changes&) = delete;
  Changes& operator=(const Changes&) = delete;
  ~Changes() {
    for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
    for (const std::string& path : set_aside_) temporaries_.remove(path);
  }

  void keep() { undo_.clear(); }

  void place(const std::string& temporary, const std::string& path) {
    // The old file stays under another name until the end. A link leaves it in its place meanwhile.
    const std::string old = set_aside_.emplace_back(temporaries_.add_beside(path));
    const bool replaces = link(path.c_str(), old.c_str()) == 0 || std::rename(path.c_str(), old.c_str()) == 0;
    if (!replaces && errno != ENOENT) throw cannot_write(path);
    undo_.emplace_back([=] { replaces ? std::rename(old.c_str(), path.c_str()) : unlink(path.c_str()); });
    if (std::rename(temporary.c_str(), path.c_str()) != 0) throw cannot_write(path);
  }

  void remove(const std::string& path) {
    const std::string old = set_aside_.emplace_back(temporaries_.add_beside(path));
    if (std::rename(path.c_str(), old.c_str()) != 0) throw cannot_write(path);
    undo_.emplace_back([=] { std::rename(old.c_str(), path.c_str()); });
  }

  void patch(const std::string& path, size_t offset, std::string_view bytes, const Readers& readers) {
    std::FILE* const opened = std::fopen(path.c_str(), "r+e");
    if (opened == nullptr) throw cannot_write(path);
    const std::shared_ptr<std::FILE> file(opened, std::fclose);
    const int descriptor = fileno(opened);
    const off_t old_size = lseek(descriptor, 0, SEEK_END);
    std::string old(bytes.size(), '\0');
    const ssize_t overlap = pread(descriptor, old.data(), old.size(), static_cast<off_t>(offset));
    if (old_size < 0 || overlap < 0 || !readers.impose_on(descriptor)) throw cannot_write(path);
    old.resize(overlap);
    undo_.emplace_back([=] {
      if (ftruncate(fileno(file.get()), old_size) == 0) write_at(fileno(file.get()), offset, old);
    });
    // The part that needs room goes first, so that a full disk leaves the old bytes as they are.
    if (!write_at(descriptor, offset + overlap, bytes.substr(overlap)) ||
        !write_at(descriptor, offset, bytes.substr(0, overlap)) || fsync(descriptor) != 0) {
      throw cannot_write(path);
    }
  }

 private:
  Temporaries temporaries_;
  std::vector<std::string> set_aside_;
  std::vector<std::function<void()>> undo_;
};

}  // namespace

FileWriter::FileWriter(std::string path, Readers readers) : path_(std::move(path)) {
  if (path_.empty()) throw invalid_argument("the name of the file to write is empty");
  const mode_t mode = replaced_mode(path_).value_or(0666);
  readers.narrow_to(path_);
  int failure = 0;
  {
    Temporaries temporaries;
    temporary_path_ = temporaries.add_beside(path_);
    descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                       mode & (S_IRWXU | (readers.has_group ? S_IRWXG : 0) | (readers.has_others ? S_IRWXO : 0)));
    if (descriptor_ >= 0 && readers.impose_on(descriptor_)) return;
    failure = errno;
  }
  discard();
  throw cannot_write(path_, std::strerror(failure));
}

FileWriter::~FileWriter() { discard(); }

void FileWriter::discard() {
  if (descriptor_ >= 0) close(descriptor_);
  Temporaries().remove(temporary_path_);
}

void FileWriter::write(std::string_view bytes) {
  if (!write_at(descriptor_, size_bytes_, bytes)) throw cannot_write(path_);
  size_bytes_ += bytes.size();
}

void FileWriter::finish() {
  if (descriptor_ >= 0 && (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0))
    throw cannot_write(path_);
}

void FileWriter::commit() {
  finish();
  if (std::rename(temporary_path_.c_str(), path_.c_str()) != 0) throw cannot_write(path_);
  sync_folder(folder_of(path_));
}

FileWriter& FileSet::add(std::string path, const Readers& readers) {
  if (!files_.empty()) files_.back().finish();  // A dump has more files than a process may hold open.
  return files_.emplace_back(std::move(path), readers);
}

void FileSet::remove(const std::string& path) {
  if (replaced_mode(path)) removals_.push_back(path);
}

void FileSet::patch(const std::string& path, size_t offset, std::string bytes, const Readers& readers) {
  replaced_mode(path);
  patches_.push_back({path, offset, std::move(bytes), readers});
}

void FileSet::commit() {
  std::set<std::filesystem::path> folders;
  for (FileWriter& file : files_) {
    file.finish();
    folders.insert(folder_of(file.path_));
  }
  Changes changes;
  for (const FileWriter& file : files_) changes.place(file.temporary_path_, file.path_);
  for (const std::string& path : removals_) changes.remove(path);
  for (const std::filesystem::path& folder : folders) sync_folder(folder);
  for (const Patch& patch : patches_) changes.patch(patch.path, patch.offset, patch.bytes, patch.readers);
  changes.keep();
}

void write_file(const std::string& path, std::string_view bytes, const Readers& readers) {
  FileWriter writer(path, readers);
  writer.write(bytes);
  writer.commit();
}

void protect_from_writers(const std::string& path, const std::string& role) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return;
  const Temporaries lock;
  protected_roles(lock).try_emplace({status.st_dev, status.st_ino}, role);
}

}  // namespace fractile
