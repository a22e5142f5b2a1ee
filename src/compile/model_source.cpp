#include "compile/model_source.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/io/checksum.hpp"
#include "base/platform/file.hpp"
#include "base/platform/fork_safe_mutex.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

Error changed(std::string_view what) {
  return {ErrorKind::kIo, text("{} has changed since the model was loaded, and this needs to read it again", what)};
}

}  // namespace

ModelSource::Version ModelSource::Version::of(const Blob& file) {
  constexpr size_t kLargestWholeBytes = size_t{1} << 20;
  constexpr size_t kPieces = 16;
  const size_t stride = std::max(kLargestWholeBytes, file.bytes.size() / kPieces);
  const size_t piece_bytes = file.bytes.size() <= kLargestWholeBytes ? kLargestWholeBytes : 4096;
  Version version{file.stamp};
  for (size_t start = 0; start < file.bytes.size(); start += stride) {
    const std::string_view piece = file.bytes.substr(start, piece_bytes);
    version.sample_checksum = checksum(piece, version.sample_checksum);
    release_file_pages(piece.data(), piece.size());
  }
  return version;
}

ModelSource::ModelSource(const std::string& path, const Blob& contents, const std::string& external_folder)
    : name_(path), external_folder_(external_folder.empty() ? "" : fs::absolute(external_folder).string()) {
  if (path.empty()) {
    in_memory_ = contents;
    return;
  }
  absolute_path_ = fs::absolute(path);
  if (external_folder_.empty()) external_folder_ = fs::path(absolute_path_).parent_path();
  version_ = Version::of(contents);
  held_path_ = hold_file(path);
}

Source ModelSource::noting_versions(Source source) const {
  return {source.model, [this, open_external = std::move(source.open_external)](const std::string& location) {
            Blob blob = open_external(location);
            const Version version = Version::of(blob);
            const std::lock_guard lock(ForkSafeMutex<ModelSource>::get());
            if (external_versions_.try_emplace(location, version).first->second != version)
              throw changed(text("\"{}\"", location));
            return blob;
          }};
}

Source ModelSource::load(const Blob& contents) const {
  return noting_versions({contents, external_data_in(external_folder_, absolute_path_)});
}

void ModelSource::require_unchanged() const {
  // Another file may have been renamed onto the path between the mapping and the opening. That harms no load.
  const auto inode_of = [](const std::string& stamp) { return stamp.substr(0, stamp.find(':')); };
  const std::string stamp = held_path_ ? file_stamp(*held_path_) : "";
  if (stamp != version_.stamp && inode_of(stamp) == inode_of(version_.stamp))
    throw Error(ErrorKind::kIo, "the file was written to while it was being loaded");
}

Source ModelSource::open() const {
  const Blob contents = held_path_ ? read_file(*held_path_) : in_memory_;
  if (held_path_ && Version::of(contents) != version_) throw changed("the file");
  return noting_versions({contents, external_data_in(external_folder_, absolute_path_, read_file)});
}

std::vector<std::string> ModelSource::external_locations() const {
  const std::lock_guard lock(ForkSafeMutex<ModelSource>::get());
  std::vector<std::string> locations;
  for (const auto& [location, version] : external_versions_) locations.push_back(location);
  return locations;
}

bool ModelSource::reads(const std::string& path) const {
  const std::string stamp = file_stamp(path);
  if (stamp.empty()) return false;
  const std::lock_guard lock(ForkSafeMutex<ModelSource>::get());
  return stamp == version_.stamp ||
         std::ranges::any_of(external_versions_, [&](const auto& external) { return external.second.stamp == stamp; });
}

}  // namespace fractile
