#include <zip.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "commands.hpp"

namespace fractile::cli {
namespace {

namespace fs = std::filesystem;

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

bool is_input(const std::string& name, const Session& session) {
  return std::ranges::count(session.inputs(), name, &ValueInfo::name) != 0 ||
         std::ranges::count(session.overridable_inputs(), name, &ValueInfo::name) != 0;
}

// An array that cannot be read, such as a label in words, matters only if the model needs it.
NamedData load_npz(const std::string& path, const Session& session) {
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr),
                                                               zip_discard);
  if (!archive) throw Error(ErrorKind::kIo, path + ": cannot read it as a .npz file");
  NamedData arrays;
  const zip_int64_t count = zip_get_num_entries(archive.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    const std::string member = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
    const std::string name = member.substr(0, member.rfind(".npy"));
    try {
      arrays[name] = load_npy(read_member(archive.get(), index));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported || is_input(name, session) || count == 1)
        throw Error(error.kind(), path + ": " + member + ": " + error.what());
    }
  }
  return arrays;
}

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

bool is_archive(const std::string& path) {
  std::string start(2, '\0');
  if (fs::is_regular_file(path)) std::ifstream(path).read(start.data(), 2);
  return start == "PK";
}

// The array of a .npy file has an empty name.
NamedData load_arrays(const std::string& path, const Session& session, const std::string& role) {
  protect_file(path, role);
  if (is_archive(path)) return load_npz(path, session);
  try {
    return {{"", load_npy(path)}};
  } catch (const Error& error) {
    if (extension_of(path) != ".npz" || error.kind() != ErrorKind::kInvalidArgument) throw;
    throw Error(ErrorKind::kIo, path + ": cannot read it as a .npz file");
  }
}

// An input's name may hold an equals sign, and so may a path.
size_t end_of_name(const std::string& input, const Session& session) {
  for (size_t end = input.rfind('='); end != std::string::npos && end > 0; end = input.rfind('=', end - 1)) {
    if (is_input(input.substr(0, end), session)) return end;
  }
  std::error_code absent;
  if (fs::exists(input, absent)) return std::string::npos;
  if (input.find('=') == std::string::npos)
    throw bad_usage("-i: expected NAME=FILE.npy or a file, but there is no file \"" + input + "\"");
  return input.find('=');
}

// The arrays of one -i, under the names that it gives them.
NamedData arrays_of(const std::string& input, const Session& session) {
  const size_t equals = end_of_name(input, session);
  const std::string path = input.substr(equals + 1);
  const NamedData arrays = load_arrays(path, session, "an input");
  const std::string name = equals != std::string::npos ? input.substr(0, equals) : fs::path(path).stem().string();
  if (equals == std::string::npos)
    return arrays.contains("") && is_input(name, session) ? NamedData{{name, arrays.at("")}} : arrays;
  if (arrays.size() != 1 && !arrays.contains(name))
    throw bad_usage(path + ": it holds " + std::to_string(arrays.size()) + " arrays, and none is \"" + name + "\"");
  if (!is_input(name, session)) {
    std::string names;
    for (const ValueInfo& info : session.inputs()) names += (names.empty() ? "\"" : ", \"") + info.name + '"';
    throw bad_usage("-i: there is no input \"" + name + "\"; the model takes " + (names.empty() ? "none" : names));
  }
  return {{name, arrays.size() == 1 ? arrays.begin()->second : arrays.at(name)}};
}

NamedData all_arrays(const Arguments& arguments, const std::function<const Session&(const std::string&)>& session_for) {
  NamedData arrays;
  for (const std::string& input : arguments.inputs) {
    for (const auto& [name, data] : arrays_of(input, session_for(input))) {
      if (arrays.emplace(name, data).second) continue;
      throw bad_usage(name.empty() ? "-i: several files have no input's name: give each as NAME=FILE.npy"
                                   : "-i: input \"" + name + "\" is given twice");
    }
  }
  return arrays;
}

}  // namespace

NamedData load_inputs(const Arguments& arguments, const Session& session, const Session& reference) {
  return all_arrays(arguments, [&](const std::string& input) -> const Session& {
    const bool names_reference =
        is_input(input.substr(0, input.find('=')), reference) || is_input(fs::path(input).stem(), reference);
    return names_reference ? reference : session;
  });
}

NamedData load_inputs(const Arguments& arguments, const Session& session) {
  const NamedData arrays = all_arrays(arguments, [&](const std::string&) -> const Session& { return session; });
  NamedData inputs = fit_inputs(session, arrays);
  const auto is_named = [&](const auto& input) { return arrays.contains(input.first); };
  if (!std::ranges::all_of(inputs, is_named)) return inputs;
  if (arrays.contains("")) throw bad_usage("-i: a file has no input's name, and no input is left for it");
  for (const auto& [name, data] : arrays) {
    if (!inputs.contains(name)) note("the model has no input \"" + name + "\", so that array is not used");
  }
  return inputs;
}

std::vector<std::pair<std::string, NamedData>> load_samples(const std::string& folder, const Session& session) {
  std::error_code failure;
  std::map<std::string, std::vector<std::string>> by_extension;
  for (const auto& entry : fs::directory_iterator(folder, failure)) {
    if (!entry.path().filename().string().starts_with('.')) by_extension[extension_of(entry)].push_back(entry.path());
  }
  std::vector<std::string> paths = by_extension[".npz"];
  if (paths.empty() || session.inputs().size() == 1)
    paths.insert(paths.end(), by_extension[".npy"].begin(), by_extension[".npy"].end());
  if (failure == std::errc::not_a_directory) paths = {folder};
  if (paths.empty()) throw bad_usage(folder + ": " + (failure ? failure.message() : "it holds no .npz or .npy file"));
  std::sort(paths.begin(), paths.end());
  std::vector<std::pair<std::string, NamedData>> samples;
  for (const std::string& path : paths) samples.emplace_back(path, load_arrays(path, session, "a sample"));
  return samples;
}

}  // namespace fractile::cli
