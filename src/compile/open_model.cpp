#include "compile/open_model.hpp"

#include <mutex>

namespace fractile {

struct OpenModel::Files {
  std::mutex mutex;
  std::map<std::string, Blob> external;
  std::map<const char*, const char*> begin_by_end;

  Blob add(Blob file) {
    if (!file.bytes.empty()) begin_by_end[file.bytes.data() + file.bytes.size()] = file.bytes.data();
    return file;
  }
};

OpenModel::OpenModel(const Source& given, FrontEnd front_end, StandIns stand_ins)
    : stand_ins(std::move(stand_ins)), files_(std::make_shared<Files>()) {
  source.model = files_->add(given.model);
  source.open_external = [files = files_, open = given.open_external](const std::string& location) {
    const std::lock_guard lock(files->mutex);
    if (!files->external.contains(location)) files->external.emplace(location, files->add(open(location)));
    return files->external.at(location);
  };
  model_ = front_end(source);
}

bool OpenModel::holds(const Tensor& tensor) const {
  const auto* const data = static_cast<const char*>(tensor.data());
  const std::lock_guard lock(files_->mutex);
  const auto file = files_->begin_by_end.upper_bound(data);
  return file != files_->begin_by_end.end() && std::less_equal()(file->second, data);
}

}  // namespace fractile
