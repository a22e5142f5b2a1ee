#pragma once

#include <map>
#include <vector>

#include "onnx/source.hpp"

namespace fractile {

// Where a model's bytes can be had again, to compile it another way or to save it. Between those times an ONNX file
// is held open but not mapped, so it may be deleted or replaced. Any thread may call it.
class ModelSource {
 public:
  // An empty `external_folder` is the file's own.
  ModelSource(const std::string& path, const std::string& external_folder);
  // `stamp` is that of the file which holds it, if any.
  ModelSource(std::string name, onnx::Source in_memory, std::string stamp = "")
      : name_(std::move(name)), source_(std::move(in_memory)), stamp_(std::move(stamp)) {}
  ModelSource(const ModelSource&) = delete;
  ModelSource& operator=(const ModelSource&) = delete;
  ~ModelSource();

  const std::string& name() const { return name_; }  // For errors.
  // Throws if a file has been written to since it was first read. The result must not outlive this.
  onnx::Source open() const;
  // Those that have been opened.
  std::vector<std::string> external_locations() const;
  // Whether the model or its external data came from that file.
  bool reads(const std::string& path) const;

 private:
  std::string name_;
  onnx::Source source_;
  int descriptor_ = -1;
  std::string stamp_;
  mutable std::map<std::string, std::string> external_stamps_;
};

}  // namespace fractile
