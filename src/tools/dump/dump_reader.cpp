#include "tools/dump/dump_reader.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/error.hpp"
#include "base/io/json.hpp"
#include "base/io/npy.hpp"
#include "base/platform/file.hpp"
#include "base/spelling.hpp"
#include "kernels/copy/trans_data.hpp"
#include "tools/dump/dump_listing.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

Words split(const std::string& name, char separator) {
  Words words(1);
  for (const char c : name) c == separator ? static_cast<void>(words.emplace_back()) : words.back().push_back(c);
  return words;
}

std::optional<int64_t> number_in(std::string_view word) {
  int64_t number = 0;
  const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), number);
  return failure == std::errc() && end == word.data() + word.size() && number >= 0 ? std::optional(number)
                                                                                   : std::nullopt;
}

std::string text_of(const fs::path& path) {
  const MappedFile file(path);
  try {
    return std::string(text_in(file.bytes()));
  } catch (const Error& error) {
    throw within(path.filename().string(), error);
  }
}

// Reads what to_string(Layout) writes. A device format's last axis is its C0.
Layout parse_layout(const std::string& name, const Tensor& stored) {
  const int64_t last_extent = stored.shape().empty() ? 1 : stored.shape().back();
  if (name.starts_with("nChw")) return Layout::blocked(std::max<int64_t>(last_extent, 1));
  if (name == "NHWC") return Layout::channels_last();
  const size_t open = std::min(name.find('('), name.size());
  LayoutOptions options;
  for (const std::string& option :
       open + 2 < name.size() ? split(name.substr(open + 1, name.size() - open - 2), ',') : Words()) {
    const Words pair = split(option, '=');
    if (pair[0] == "c0") options.c0 = number_in(pair.back()).value_or(0);
    if (pair[0] == "groups") options.groups = number_in(pair.back()).value_or(1);
    if (pair[0] == "reshape_type") options.reshape_type = pair.back();
  }
  return Layout::named(name.substr(0, open), stored.dtype(), options);
}

// Of a folder that was used again, the last dump.
std::vector<DumpedTensor> read_index(const fs::path& folder) {
  const Json index = parse_stored(text_of(folder / kDumpIndex));
  if (index.at("format") != kDumpFormat) throw invalid_model("it is not the index of a dump");
  if (const int version = index.at("version"); version < 1 || version > kNewestDumpVersion) {
    throw unsupported("the dump has version {}, but this release reads version 1 or {}", version, kNewestDumpVersion);
  }
  std::vector<DumpedTensor> tensors;
  const auto dump_of = [](const Json& entry) { return entry.value("first_run", int64_t{0}); };
  const Json& entries = index.at("tensors");
  for (const Json& entry : entries) {
    if (entry.at("name").is_null() || dump_of(entry) != dump_of(entries.back())) continue;
    const fs::path file = entry.at("file").get<std::string>();
    tensors.push_back({entry.at("node"), entry.at("op"), entry.at("slot"), entry.at("name"), entry.at("inputs"),
                       entry.at("is_output"), folder / file.filename(), entry.at("layout"),
                       Shape(entry.at("shape").get<std::vector<int64_t>>()), std::nullopt, entry.at("is_scores")});
  }
  return tensors;
}

struct Timed {
  int64_t time;
  DumpedTensor tensor;
};

// {op_type}.{op_name}.{task_id}.{stream_id}.{timestamp}.output.{slot}.{format}[.{dtype}].npy
std::optional<Timed> parse_npy_name(const fs::path& path, const std::string& name) {
  const Words words = split(name, '.');
  const size_t at = words.rend() - std::find(words.rbegin(), words.rend(), "output") - 1;
  if (words.back() != "npy" || at < 5 || at >= words.size() || at + 3 >= words.size()) return std::nullopt;
  const std::optional<int64_t> time = number_in(words[at - 1]);
  const std::optional<int64_t> slot = number_in(words[at + 1]);
  if (!time || !slot) return std::nullopt;
  return Timed{*time,
               {.node = join(std::span(words).subspan(1, at - 4), "."),
                .op = words[0],
                .slot = static_cast<size_t>(*slot),
                .path = path,
                .layout = words[at + 2]}};
}

// {op}_output_{slot}_shape_{d0}_{d1}..._{type}_{format}.bin
std::optional<Timed> parse_bin_name(const fs::path& path) {
  const std::string stem = path.stem();
  const size_t at = stem.rfind("_output_");
  if (path.extension() != ".bin" || at == std::string::npos) return std::nullopt;
  const Words words = split(stem.substr(at + 1), '_');
  if (words.size() < 6 || words[2] != "shape" || !number_in(words[1])) return std::nullopt;
  TensorView raw;
  size_t next = 3;
  for (; next + 2 < words.size() && number_in(words[next]); ++next) raw.shape.push_back(*number_in(words[next]));
  if (raw.shape == Shape{0}) raw.shape = {};
  raw.dtype = parse_dtype(
      words[next].substr(words[next].starts_with("kNumberType") ? std::string_view("kNumberType").size() : 0));
  return Timed{fs::last_write_time(path).time_since_epoch().count(),
               {.node = stem.substr(0, at),
                .slot = static_cast<size_t>(*number_in(words[1])),
                .path = path,
                .layout = join(std::span(words).subspan(next + 1), "_"),
                .raw = raw}};
}

// A name that was too long for the file system is a number, and mapping.csv has the real one.
std::string real_name(const fs::path& path) {
  const fs::path mapping = path.parent_path() / "mapping.csv";
  if (!number_in(path.stem().string()) || !fs::exists(mapping)) return path.filename();
  for (const std::string& line : split(text_of(mapping), '\n')) {
    const Words pair = split(line.substr(0, line.find('\r')), ',');
    if (pair[0] == path.filename()) return pair.back();
  }
  return path.filename();
}

std::vector<DumpedTensor> read_mindspore_names(const fs::path& folder) {
  std::vector<Timed> found;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    std::optional<Timed> timed = parse_npy_name(entry.path(), real_name(entry.path()));
    if (!timed) timed = parse_bin_name(entry.path());
    if (timed) found.push_back(*std::move(timed));
  }
  if (found.empty()) {
    throw invalid_argument(
        "it is not a dump: it has no {}, and no output as MindSpore writes them in .npy or raw .bin files", kDumpIndex);
  }
  std::ranges::sort(found, [](const Timed& a, const Timed& b) {
    return std::tie(a.time, a.tensor.path) < std::tie(b.time, b.tensor.path);
  });
  std::vector<DumpedTensor> tensors;
  for (Timed& timed : found) tensors.push_back(std::move(timed.tensor));
  return tensors;
}

}  // namespace

bool DumpedTensor::is_plain() const {
  return layout == "plain" || layout == "ND" || layout == "DefaultFormat" || layout == "NCHW" || layout == "NCDHW";
}

Tensor DumpedTensor::load_stored() const {
  if (!raw) return read_npy(path);
  const MappedFile file(path);
  if (file.bytes().size() != checked_bytes(raw->shape, size_of(raw->dtype))) {
    throw invalid_argument("{}: its name says {} {}, but it has {} bytes", path, raw->dtype, raw->shape,
                           file.bytes().size());
  }
  return copy_of({raw->dtype, raw->shape, const_cast<char*>(file.bytes().data())});
}

Tensor DumpedTensor::load(const std::optional<Shape>& plain_shape) const {
  Tensor stored = load_stored();
  const std::optional<Shape>& logical = shape ? shape : plain_shape;
  if (!logical) return stored;
  const auto count = static_cast<int64_t>(checked_bytes(*logical, 1));
  // MindSpore pads the rank of a plain tensor to four.
  if (is_plain()) return !shape && stored.size() == count ? reshaped(stored, *logical) : stored;
  try {
    const Layout from = parse_layout(layout, stored);
    if (from.physical_shape(*logical).product() != stored.size()) return stored;
    Tensor plain(stored.dtype(), *logical);
    kernels::TransData(*logical, from, stored.dtype(), Layout(), stored.dtype()).run(stored.data(), plain.data());
    return plain;
  } catch (const Error& error) {
    throw within(path, error);
  }
}

DumpContents list_dump(const std::string& folder) {
  try {
    if (fs::exists(fs::path(folder) / kDumpIndex)) return {read_index(folder)};
    return {read_mindspore_names(folder), true};
  } catch (const Json::exception& error) {
    throw invalid_model("{}/{}: it is damaged: {}", folder, kDumpIndex, error.what());
  } catch (const fs::filesystem_error& error) {
    throw Error(ErrorKind::kIo, text("{}: cannot read: {}", folder, error.code().message()));
  } catch (const Error& error) {
    throw within(folder, error);
  }
}

}  // namespace fractile
