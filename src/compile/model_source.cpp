#include "compile/model_source.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/error.hpp"
#include "core/file.hpp"
#include "device/fork_safe_mutex.hpp"

namespace fractile {
namespace {

Error changed(std::string_view what) {
  return {ErrorKind::kIo, text("{} has changed since the model was loaded, and this needs to read it again", what)};
}

}  // namespace

ModelSource::ModelSource(const std::string& path, const std::string& external_folder)
    : name_(path), stamp_(onnx::map_file(path).stamp) {
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  source_.open_external = onnx::external_data_in(
      external_folder.empty() ? absolute.parent_path().string() : external_folder, absolute.string());
  descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw Error(ErrorKind::kIo, text("{}: cannot open: {}", path, std::strerror(errno)));
}

ModelSource::~ModelSource() {
  if (descriptor_ >= 0) close(descriptor_);
}

onnx::Source ModelSource::open() const {
  const onnx::Blob model = descriptor_ >= 0 ? onnx::map_file(text("/proc/self/fd/{}", descriptor_)) : source_.model;
  if (descriptor_ >= 0 && model.stamp != stamp_) throw changed("the file");
  return {model, [this](const std::string& location) {
            onnx::Blob blob = source_.open_external(location);
            const std::lock_guard lock(ForkSafeMutex<ModelSource>::get());
            if (external_stamps_.try_emplace(location, blob.stamp).first->second != blob.stamp)
              throw changed(text("\"{}\"", location));
            return blob;
          }};
}

std::vector<std::string> ModelSource::external_locations() const {
  const std::lock_guard lock(ForkSafeMutex<ModelSource>::get());
  std::vector<std::string> locations;
  for (const auto& [location, stamp] : external_stamps_) locations.push_back(location);
  return locations;
}

bool ModelSource::reads(const std::string& path) const {
  const std::string stamp = file_stamp(path);
  if (stamp.empty()) return false;
  const std::lock_guard lock(ForkSafeMutex<ModelSource>::get());
  return stamp == stamp_ ||
         std::ranges::any_of(external_stamps_, [&](const auto& external) { return external.second == stamp; });
}

}  // namespace fractile
