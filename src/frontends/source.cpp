#include "frontends/source.hpp"

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/platform/file.hpp"
#include "base/platform/memory.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path) {
  std::error_code failure;
  fs::path real = fs::canonical(path, failure);
  if (failure) throw Error(ErrorKind::kIo, text("{}: cannot open: {}", path.string(), failure.message()));
  return real;
}

bool climbs_out(const fs::path& relative) { return relative.empty() || *relative.begin() == ".."; }

}  // namespace

Blob blob_of(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

Blob map_file(const std::string& path) {
  auto file = std::make_shared<const MappedFile>(path);
  return {file->bytes(), file, file->stamp()};
}

Blob read_file(const std::string& path) {
  const MappedFile file(path);  // For its checks, size and stamp.
  const std::shared_ptr<std::byte> memory = allocate_pages(file.bytes().size());
  auto* const copy = reinterpret_cast<char*>(memory.get());
  if (!std::ifstream(path, std::ios::binary).read(copy, std::ssize(file.bytes())) || file_stamp(path) != file.stamp())
    throw Error(ErrorKind::kIo, "a file of the model has changed while it was being read");
  return {{copy, file.bytes().size()}, memory, file.stamp()};
}

std::function<Blob(const std::string&)> external_data_in(std::string folder, std::string model_path,
                                                         Blob (*open)(const std::string&)) {
  return [folder = std::move(folder), model_path = std::move(model_path), open](const std::string& location) {
    if (folder.empty()) {
      throw invalid_argument(
          "its data is in the file \"{}\": for a model given as bytes, name that file's folder with external_data",
          location);
    }
    const auto outside = [&] {
      return invalid_model("its external data \"{}\" lies outside the model's folder", location);
    };
    const fs::path relative = fs::path(location).lexically_normal();
    if (relative.is_absolute() || climbs_out(relative)) throw outside();
    const fs::path file = real_path(fs::path(folder) / relative);
    const auto is_beside_model = [&] {
      return !model_path.empty() && file.parent_path() == real_path(model_path).parent_path();
    };
    if (climbs_out(file.lexically_relative(real_path(folder))) && !is_beside_model()) throw outside();
    Blob blob = open(file.string());
    try {
      refuse_lfs_pointer(blob.bytes);
    } catch (const Error& error) {
      throw within(file.string(), error);
    }
    return blob;
  };
}

}  // namespace fractile
