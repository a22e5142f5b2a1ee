#include <zip.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "commands.hpp"

namespace fractile::cli {
namespace {

namespace fs = std::filesystem;

// The .npy files in a .npz file, by the names of their arrays.
std::map<std::string, std::function<ReadBytes()>> members_of(const std::string& path) {
  zip_t* const opened = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  if (opened == nullptr) throw Error(ErrorKind::kIo, path + ": cannot read it as a .npz file");
  const std::shared_ptr<zip_t> archive(opened, zip_discard);
  std::map<std::string, std::function<ReadBytes()>> members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(opened, 0); ++index) {
    const std::string name = zip_get_name(opened, index, ZIP_FL_ENC_RAW);
    members[name.substr(0, name.rfind(".npy"))] = [archive, index]() -> ReadBytes {
      zip_file_t* const file = zip_fopen_index(archive.get(), index, 0);
      if (file == nullptr) throw Error(ErrorKind::kIo, zip_strerror(archive.get()));
      const std::shared_ptr<zip_file_t> member(file, [archive](zip_file_t* done) { zip_fclose(done); });
      return [member](std::span<std::byte> bytes) {
        const zip_int64_t count = zip_fread(member.get(), bytes.data(), bytes.size());
        if (count < 0) throw Error(ErrorKind::kIo, zip_file_strerror(member.get()));
        return static_cast<size_t>(count);
      };
    };
  }
  return members;
}

// It grows with what is really there, whatever size the archive claims.
std::vector<std::byte> read_all(const ReadBytes& read) {
  constexpr size_t kPieceBytes = 1 << 16;
  std::vector<std::byte> bytes;
  for (size_t count = 1; count > 0;) {
    bytes.resize(bytes.size() + kPieceBytes);
    count = read(std::span(bytes).last(kPieceBytes));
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
  const auto members = members_of(path);
  NamedData arrays;
  for (const auto& [name, open] : members) {
    try {
      arrays[name] = load_npy(read_all(open()));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported || is_input(name, session) || members.size() == 1)
        throw Error(error.kind(), path + ": " + name + ".npy: " + error.what());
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

SampleSource samples_in_file(const std::string& path, const Session& session) {
  protect_file(path, "a sample");
  if (is_archive(path)) return split_samples(session, path, members_of(path));
  const auto open = [path]() -> ReadBytes {
    const auto file = std::make_shared<std::ifstream>();
    if (fs::is_regular_file(path)) file->open(path, std::ios::binary);
    if (!file->is_open()) throw Error(ErrorKind::kIo, "cannot open it as a regular file");
    return [file](std::span<std::byte> bytes) {
      return static_cast<size_t>(file->read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)).gcount());
    };
  };
  return split_samples(session, path, {{"", open}});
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

SampleSource open_samples(const std::string& folder, const Session& session) {
  std::error_code failure;
  std::map<std::string, std::vector<std::string>> by_extension;
  for (const auto& entry : fs::directory_iterator(folder, failure)) {
    if (!entry.path().filename().string().starts_with('.')) by_extension[extension_of(entry)].push_back(entry.path());
  }
  std::vector<std::string> paths = by_extension[".npz"];
  if (paths.empty() || session.inputs().size() == 1)
    paths.insert(paths.end(), by_extension[".npy"].begin(), by_extension[".npy"].end());
  if (failure == std::errc::not_a_directory) return samples_in_file(folder, session);
  if (paths.empty()) throw bad_usage(folder + ": " + (failure ? failure.message() : "it holds no .npz or .npy file"));
  std::sort(paths.begin(), paths.end());
  return [paths, session, next = size_t{0}]() mutable -> std::optional<Sample> {
    if (next == paths.size()) return std::nullopt;
    const std::string& path = paths[next++];
    return Sample{load_arrays(path, session, "a sample"), path, path};
  };
}

}  // namespace fractile::cli
