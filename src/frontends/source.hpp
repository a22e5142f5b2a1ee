#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace fractile {

// Bytes, and what keeps them alive.
struct Blob {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  std::string stamp;  // MappedFile::stamp(), if it is a file.
};

Blob blob_of(std::string bytes);
// Touching the bytes ends the process if the file has been cut short since.
Blob map_file(const std::string& path);
// A copy, which nothing that happens to the file can harm. Throws if it is written to meanwhile.
Blob read_file(const std::string& path);

// A model and its external data. Imported constants point into these, and share their owners.
struct Source {
  Blob model;
  std::function<Blob(const std::string& location)> open_external;
};

// Opens external data in `folder` or below, and nowhere else. A symbolic link may also lead to the folder that
// `model_path` really lies in, as in a Hugging Face cache. An empty `folder` refuses all external data.
std::function<Blob(const std::string& location)> external_data_in(std::string folder, std::string model_path = "",
                                                                  Blob (*open)(const std::string&) = map_file);

}  // namespace fractile
