#include "compile/plan_file/plan_file.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/io/checksum.hpp"
#include "base/io/json.hpp"
#include "base/platform/file.hpp"
#include "base/platform/memory.hpp"
#include "kernels/gemm/low_precision/int4.hpp"

namespace fractile {
namespace {

constexpr std::string_view kMagic =
    "\x89"
    "FRPLAN\n";
// The layout of narrowed weights in a file.
constexpr int64_t kGroup = 16;
constexpr int64_t kBlock = 128;
static_assert(kGroup == EncodedWeight::kGroup && kGroup == kernels::kScaleGrain && kBlock == kernels::kScaleBlock,
              "stored plans must be converted to the kernels' new layout");

// The encodings of narrowed weights, by their names in the file.
constexpr std::array<std::pair<std::string_view, Encoding>, 6> kEncodings{{
    {"rounded", {Encoding::Scheme::kBFloat16, DType::kBFloat16}},
    {"rotated", {Encoding::Scheme::kRotated, DType::kInt8}},
    {"rotated int16", {Encoding::Scheme::kRotated, DType::kInt16}},
    {"rotated int7", {.scheme = Encoding::Scheme::kRotated, .codes = DType::kInt8, .has_short_sums = true}},
    {"rotated int4 by 32", kernels::int4_blocks(32)},
    {"rotated int4 by 64", kernels::int4_blocks(64)},
}};

struct Header {
  std::array<char, 8> magic;
  std::uint64_t version;
  std::uint64_t metadata_offset;
  std::uint64_t metadata_bytes;
  std::uint64_t metadata_checksum;
};

Error damaged(std::string_view what) { return invalid_model("the plan is damaged: {}", what); }

// It releases the pages of a file as it reads them.
std::string hex_checksum(std::string_view bytes) {
  std::string_view piece;
  return text("{:016x}", checksum_of_pieces([&] {
                if (!piece.empty()) release_file_pages(piece.data(), piece.size());
                bytes.remove_prefix(piece.size());
                return piece = bytes.substr(0, kHugePage);
              }));
}

std::string_view slice(std::string_view bytes, size_t offset, size_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) throw damaged("it is cut short");
  return bytes.substr(offset, size);
}

class Writer {
 public:
  Json section(std::string_view bytes) {
    // The system can map a large section in huge pages if it starts on the boundary of one.
    end_ = round_up(end_, static_cast<int64_t>(bytes.size() >= 32 * kHugePage ? kHugePage : kAlignment));
    sections_.emplace_back(end_, bytes);
    end_ += std::ssize(bytes);
    return {{"offset", sections_.back().first}, {"bytes", bytes.size()}, {"checksum", hex_checksum(bytes)}};
  }

  Json narrowed(const NarrowedWeight& weight) {
    const auto& [encoding, channels, taps, parts, multipliers] = weight.formula;
    Json entry{
        {"channels", channels},
        {"taps", taps},
        {"elements", array(view_of(weight.encoded.elements))},
        {"encoding", std::ranges::find(kEncodings, encoding, &std::pair<std::string_view, Encoding>::second)->first}};
    for (const auto& [key, list] : {std::pair{"parts", &parts}, {"copies", &weight.copies}}) {
      for (const auto& [location, outputs, is_transposed] : *list)
        entry[key].push_back({{"location", location}, {"outputs", outputs}, {"transposed", is_transposed}});
    }
    if (std::ranges::count(multipliers, 1.0F) != std::ssize(multipliers))
      entry["multipliers"] =
          array({DType::kFloat32, {std::ssize(multipliers)}, const_cast<float*>(multipliers.data())});
    if (weight.encoded.scales) entry["scales"] = array(view_of(weight.encoded.scales));
    if (weight.encoded.factors) entry["factors"] = array(view_of(weight.encoded.factors));
    return entry;
  }

  void write(const std::string& metadata, FunctionRef<void(std::string_view)> write) const {
    Header header{{}, kPlanVersion, static_cast<std::uint64_t>(end_), metadata.size(), checksum(metadata)};
    kMagic.copy(header.magic.data(), kMagic.size());
    write({reinterpret_cast<const char*>(&header), sizeof(header)});
    size_t written = sizeof(header);
    for (const auto& [offset, bytes] : sections_) {
      write(std::string(offset - written, '\0'));
      write(bytes);
      written = offset + bytes.size();
    }
    write(metadata);
  }

 private:
  Json array(const TensorView& view) {
    Json entry = section({static_cast<const char*>(view.data), view.size_bytes()});
    entry.update({{"dtype", to_string(view.dtype)}, {"shape", std::vector(view.shape.begin(), view.shape.end())}});
    return entry;
  }

  std::vector<std::pair<size_t, std::string_view>> sections_;
  int64_t end_ = sizeof(Header);
};

class Reader {
 public:
  explicit Reader(const Blob& file) : file_(file) {}

  Json metadata() const {
    Header header{};
    std::memcpy(&header, slice(file_.bytes, 0, sizeof(header)).data(), sizeof(header));
    if (header.version > kPlanVersion) {
      throw unsupported("the plan has version {}, which is newer than {}, the newest that this release reads",
                        header.version, kPlanVersion);
    }
    if (header.version == 0) throw damaged("its version is 0");
    const std::string_view metadata = slice(file_.bytes, header.metadata_offset, header.metadata_bytes);
    if (checksum(metadata) != header.metadata_checksum) throw damaged("its metadata does not match its checksum");
    return parse_stored(metadata);
  }

  Blob section(const Json& entry) {
    const Blob blob{slice(file_.bytes, entry.at("offset"), entry.at("bytes")), file_.owner};
    unverified_.emplace_back(blob.bytes, entry.at("checksum").get<std::string>());
    return blob;
  }

  std::shared_ptr<const NarrowedWeight> narrowed(const Json& entry) {
    const auto* named = std::ranges::find_if(kEncodings, [&](auto& row) { return entry.at("encoding") == row.first; });
    if (named == kEncodings.end()) throw damaged("a weight has an unknown encoding");
    const auto extent = [](const Json& number) {
      return number >= 1 && number <= INT32_MAX ? number.get<int64_t>() : throw damaged("an extent is out of range");
    };
    auto weight = std::make_shared<NarrowedWeight>();
    auto& [encoding, channels, taps, parts, multipliers] = weight->formula;
    encoding = named->second;
    const bool is_rotated = encoding.scheme == Encoding::Scheme::kRotated;
    channels = extent(entry.at("channels"));
    taps = extent(entry.at("taps"));
    const auto part_of = [&](const Json& part) {
      return WeightFormula::Part{part.at("location"), extent(part.at("outputs")), part.at("transposed")};
    };
    int64_t outputs = 0;
    for (const Json& part : entry.at("parts")) outputs += parts.emplace_back(part_of(part)).outputs;
    for (const Json& copy : entry.value("copies", Json::array())) {
      if (weight->copies.emplace_back(part_of(copy)).outputs != outputs || parts.size() != 1)
        throw damaged("a copy does not fit its narrowed weight");
    }
    if (parts.empty()) throw damaged("a narrowed weight has no parts");
    EncodedWeight& encoded = weight->encoded;
    const int64_t groups = ceil_div(outputs, kGroup);
    const int64_t depth = round_up(channels, encoding.is_rotated ? encoding.block : is_rotated ? kGroup : 1);
    if (encoding.is_rotated) {
      const int64_t blocks = taps * depth / encoding.block;
      encoded.elements = array(entry.at("elements"), DType::kUInt8, {outputs, blocks, encoding.block / 2});
      encoded.scales = array(entry.at("scales"), encoding.scales, {outputs, blocks});
    } else {
      encoded.elements = array(entry.at("elements"), encoding.codes, {groups, taps, depth, kGroup});
    }
    if (is_rotated)
      encoded.scales = array(entry.at("scales"), DType::kFloat32, {groups, taps, ceil_div(depth, kBlock), kGroup});
    if (encoded.scales) encoded.factors = array(entry.at("factors"), DType::kFloat32, {depth});
    // The elements have shown that there are so many outputs.
    multipliers = entry.contains("multipliers")
                      ? to_vector<float>(array(entry.at("multipliers"), DType::kFloat32, {outputs}))
                      : std::vector<float>(outputs, 1);
    return weight;
  }

  // Verifies the sections that were read since the last call.
  void verify(std::string_view what, Threads threads) {
    std::atomic<bool> is_whole = true;
    threads.run(std::ssize(unverified_), [&](int64_t i, int) {
      if (hex_checksum(unverified_[i].first) != unverified_[i].second) is_whole = false;
    });
    if (!is_whole) throw damaged(text("the checksum of its {} does not match", what));
    unverified_.clear();
  }

 private:
  Tensor array(const Json& entry, DType dtype, const Shape& shape) {
    const Blob blob = section(entry);
    if (entry.at("dtype") != to_string(dtype) || entry.at("shape") != Json(std::vector(shape.begin(), shape.end())) ||
        blob.bytes.size() != checked_bytes(shape, size_of(dtype))) {
      throw damaged("an array of a narrowed weight has the wrong type or size");
    }
    return Tensor::borrow(dtype, shape, blob.bytes.data(), blob.owner);
  }

  const Blob& file_;
  std::vector<std::pair<std::string_view, std::string>> unverified_;  // With their checksums.
};

}  // namespace

Source PlanFile::source() const {
  return {model, [weights = weights](const std::string& location) {
            return weights.contains(location) ? weights.at(location) : throw damaged(text("it lacks \"{}\"", location));
          }};
}

std::string fingerprint(const OpenModel& model) {
  std::string checksums = hex_checksum(model.source.model.bytes);
  const DetachedModel detached = model->detach_weights(kLeastSectionBytes);
  for (const auto& [location, blob] : detached.weights) checksums += hex_checksum(blob.bytes);
  return hex_checksum(checksums);
}

bool is_plan(std::string_view bytes) { return bytes.starts_with(kMagic); }

// Version 1 has the same keys but "narrowed", and others that are of no use any more.
PlanFile read_plan(const Blob& file, bool verifies_weights, Threads threads) try {
  Reader reader(file);
  const Json metadata = reader.metadata();
  PlanFile plan{{reader.section(metadata.at("model"))}, {}, metadata.at("options").dump()};
  reader.verify("model", threads);
  plan.fitted_to = metadata.value("fitted_to", "");
  const Json carried = metadata.value("files", Json::object());
  for (const auto& [name, entry] : carried.items()) plan.carried[name] = reader.section(entry).bytes;
  reader.verify("settings or tokenizer", threads);
  for (const auto& [location, entry] : metadata.at("external").items()) plan.weights[location] = reader.section(entry);
  for (const Json& entry : metadata.value("narrowed", Json::array())) plan.narrowed.push_back(reader.narrowed(entry));
  if (verifies_weights) reader.verify("weights", threads);
  return plan;
} catch (const Json::exception& error) {
  throw damaged(error.what());
}

void write_plan(const PlanFile& plan, FunctionRef<void(std::string_view)> write) {
  Writer writer;
  Json metadata{{"options", Json::parse(plan.options_json)},
                {"model", writer.section(plan.model.bytes)},
                {"external", Json::object()},
                {"narrowed", Json::array()}};
  if (!plan.fitted_to.empty()) metadata["fitted_to"] = plan.fitted_to;
  for (const auto& [name, bytes] : plan.carried) metadata["files"][name] = writer.section(bytes);
  for (const auto& [location, blob] : plan.weights) metadata["external"][location] = writer.section(blob.bytes);
  for (const auto& weight : plan.narrowed) metadata["narrowed"].push_back(writer.narrowed(*weight));
  writer.write(metadata.dump(), write);
}

size_t plan_bytes(PlanFile plan) {
  if (plan.options_json.empty()) plan.options_json = "{}";
  size_t size = 0;
  write_plan(plan, [&](std::string_view bytes) { size += bytes.size(); });
  return size;
}

}  // namespace fractile
