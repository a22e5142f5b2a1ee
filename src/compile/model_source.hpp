#pragma once

#include <map>
#include <vector>

#include "frontends/source.hpp"

namespace fractile {

// Where a model's bytes can be had again, to compile it another way or to save it. Between those times its file is
// held open but not mapped, so it may be deleted or replaced. Any thread may call it.
class ModelSource {
 public:
  // `contents` are those of the model or plan file at `path`, or of no file if that is empty. An empty
  // `external_folder` is the file's own.
  ModelSource(const std::string& path, const Blob& contents, const std::string& external_folder);

  const std::string& name() const { return name_; }  // For errors.
  // For the first load: `contents` again, and the external data, mapped. The result must not outlive this.
  Source load(const Blob& contents) const;
  // Throws if the file was written to while it was loaded.
  void require_unchanged() const;
  // A copy of the files, so that they may change while it is in use. Throws if one has changed since it was loaded.
  // The result must not outlive this.
  Source open() const;
  // The ones that the model has opened.
  std::vector<std::string> external_locations() const;
  // Whether the model or its external data came from that file.
  bool reads(const std::string& path) const;

 private:
  // A file's times are coarse, and tools set them back, so a sample of its contents counts too.
  struct Version {
    std::string stamp;
    std::uint64_t sample_checksum = 0;

    static Version of(const Blob& file);
    bool operator==(const Version&) const = default;
  };

  Source noting_versions(Source source) const;

  std::string name_;
  std::string absolute_path_;
  std::string external_folder_;
  Blob in_memory_;
  std::shared_ptr<const std::string> held_path_;  // Null if the model is in no file.
  Version version_;
  mutable std::map<std::string, Version> external_versions_;
};

}  // namespace fractile
