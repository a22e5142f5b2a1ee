#include <zip.h>

#include <algorithm>
#include <filesystem>

#include "commands.hpp"

namespace fractile::cli {
namespace {

std::vector<std::byte> read_member(zip_t* archive, zip_int64_t index) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member) throw Error(ErrorKind::kIo, zip_strerror(archive));
  // It grows with what is really there, whatever size the archive claims.
  constexpr size_t kPieceBytes = 1 << 16;
  std::vector<std::byte> bytes;
  for (zip_int64_t count = 1; count > 0;) {
    bytes.resize(bytes.size() + kPieceBytes);
    count = zip_fread(member.get(), &bytes[bytes.size() - kPieceBytes], kPieceBytes);
    if (count < 0) throw Error(ErrorKind::kIo, zip_file_strerror(member.get()));
    bytes.resize(bytes.size() - kPieceBytes + count);
  }
  return bytes;
}

NamedData load_npz(const std::string& path) {
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr),
                                                               zip_discard);
  if (!archive) throw Error(ErrorKind::kIo, path + ": cannot read it as a .npz file");
  NamedData arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const std::string name = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
    try {
      arrays[name.substr(0, name.rfind(".npy"))] = load_npy(read_member(archive.get(), index));
    } catch (const Error& error) {
      throw Error(error.kind(), path + ": " + name + ": " + error.what());
    }
  }
  return arrays;
}

}  // namespace

std::vector<std::pair<std::string, NamedData>> load_samples(const std::string& folder) {
  std::error_code failure;
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    if (entry.path().extension() == ".npz" && !entry.path().filename().string().starts_with('.'))
      paths.push_back(entry.path());
  }
  if (paths.empty())
    throw Error(ErrorKind::kInvalidArgument, folder + ": " + (failure ? failure.message() : "it holds no .npz file"));
  std::sort(paths.begin(), paths.end());
  std::vector<std::pair<std::string, NamedData>> samples;
  for (const std::string& path : paths) samples.emplace_back(path, load_npz(path));
  return samples;
}

}  // namespace fractile::cli
