#include "compile/plan_file/plan_file.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/io/checksum.hpp"
#include "base/io/json.hpp"
#include "base/platform/file.hpp"
#include "base/platform/memory.hpp"
#include "frontends/onnx/proto.hpp"

namespace fractile {
namespace {

constexpr std::string_view kMagic =
    "\x89"
    "FRPLAN\n";
// Sections start on huge-page boundaries of the file if they are that large, so that the system may map them so.
constexpr int64_t kHugePageBytes = int64_t{2} << 20;
constexpr size_t kLeastSkippedBytes = 4096;

struct Header {
  std::array<char, 8> magic;
  std::uint64_t version;
  std::uint64_t metadata_offset;
  std::uint64_t metadata_bytes;
  std::uint64_t metadata_checksum;
};

using Ranges = std::vector<std::pair<size_t, size_t>>;  // {offset, bytes}, in order.

Error damaged(std::string_view what) { return invalid_model("the plan is damaged: {}", what); }

std::string hex_checksum(std::string_view bytes) { return text("{:016x}", checksum(bytes)); }

std::string_view slice(std::string_view bytes, size_t offset, size_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) throw damaged("it is cut short");
  return bytes.substr(offset, size);
}

Ranges weight_ranges(std::string_view model) {
  Ranges ranges;
  const auto add = [&](const onnx::TensorProto& tensor) {
    std::vector<std::string_view> pieces = tensor.float_data;
    if (tensor.raw_data) pieces.push_back(*tensor.raw_data);
    for (std::string_view piece : pieces) {
      if (piece.size() >= kLeastSkippedBytes) ranges.emplace_back(piece.data() - model.data(), piece.size());
    }
  };
  const onnx::ModelProto proto = onnx::parse_model(model);
  for (const onnx::TensorProto& initializer : proto.graph.initializers) add(initializer);
  for (const onnx::NodeProto& node : proto.graph.nodes) {
    for (const onnx::AttributeProto& attribute : node.attributes) {
      if (attribute.tensor) add(*attribute.tensor);
    }
  }
  std::sort(ranges.begin(), ranges.end());
  return ranges;
}

// Of all the model's bytes but its large weights, which a load does not touch.
std::string structure_checksum(std::string_view model, const Ranges& skipped) {
  std::uint64_t sum = 0;
  size_t start = 0;
  for (const auto& [offset, bytes] : skipped) {
    sum = checksum(slice(model, start, offset - start), sum);
    release_file_pages(model.data() + start, offset - start);
    start = offset + bytes;
  }
  return text("{:016x}", checksum(slice(model, start, model.size() - start), sum));
}

class Sections {
 public:
  Json add(std::string_view bytes) {
    end_ = round_up(end_, std::ssize(bytes) >= 8 * kHugePageBytes ? kHugePageBytes : static_cast<int64_t>(kAlignment));
    sections_.emplace_back(end_, bytes);
    end_ += std::ssize(bytes);
    return {{"offset", sections_.back().first}, {"bytes", bytes.size()}, {"checksum", hex_checksum(bytes)}};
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
  std::vector<std::pair<size_t, std::string_view>> sections_;
  int64_t end_ = sizeof(Header);
};

std::string_view metadata_of(std::string_view file) {
  Header header{};
  std::memcpy(&header, slice(file, 0, sizeof(header)).data(), sizeof(header));
  if (header.version > kPlanVersion) {
    throw unsupported("the plan has version {}, which is newer than {}, the newest that this release reads",
                      header.version, kPlanVersion);
  }
  if (header.version == 0) throw damaged("its version is 0");
  const std::string_view metadata = slice(file, header.metadata_offset, header.metadata_bytes);
  if (checksum(metadata) != header.metadata_checksum) throw damaged("its metadata does not match its checksum");
  return metadata;
}

// A section that is being loaded.
struct Section {
  std::string name;
  onnx::Blob blob;
  Json stored_checksum;
  std::shared_ptr<std::byte> copy;  // Null unless it is to be copied.

  // Copies it and gives the checksum of the copy. The file's pages go as fast as they come.
  std::uint64_t read() const {
    size_t start = 0;
    std::string_view piece;
    return checksum_of_pieces([&]() -> std::string_view {
      if (!piece.empty()) release_file_pages(piece.data(), piece.size());
      start += piece.size();
      piece = blob.bytes.substr(start, kHugePage);
      if (!copy || piece.empty()) return piece;
      return {static_cast<const char*>(std::memcpy(copy.get() + start, piece.data(), piece.size())), piece.size()};
    });
  }
};

void read_sections(std::vector<Section> sections, const PlanFile::Reading& reading) {
  std::erase_if(sections, [&](const Section& section) { return !reading.verifies && !section.copy; });
  std::vector<std::uint64_t> sums(sections.size());
  std::atomic<size_t> next = 0;
  reading.threads.run(std::ssize(sections), [&](int64_t, int) {
    const size_t index = next++;
    sums[index] = sections[index].read();
  });
  for (size_t i = 0; reading.verifies && i < sections.size(); ++i) {
    if (sections[i].stored_checksum != text("{:016x}", sums[i]))
      throw damaged(text("the checksum of {} does not match", sections[i].name));
  }
}

std::string_view whole_block(const WeightBlock& block, std::string& buffer) {
  const std::string_view held(reinterpret_cast<const char*>(block.memory.get()), block.bytes);
  if (block.borrowed.empty()) return held;
  buffer = held;
  for (const auto& [offset, tensor] : block.borrowed) std::memcpy(&buffer[offset], tensor.data(), tensor.size_bytes());
  return buffer;
}

}  // namespace

void write_plan(const ModelSource& model, const std::string& options_json, const Program* program,
                const std::string& decisions, const PlanKey& key, FunctionRef<void(std::string_view)> write) {
  const onnx::Source source = model.open();
  const Ranges skipped = weight_ranges(source.model.bytes);
  Sections sections;
  Json metadata{{"options", Json::parse(options_json)},
                {"model", sections.add(source.model.bytes)},
                {"external", Json::object()}};
  metadata["structure"] = {{"skipped", skipped}, {"checksum", structure_checksum(source.model.bytes, skipped)}};
  std::vector<onnx::Blob> external;
  for (const std::string& location : model.external_locations()) {
    metadata["external"][location] = sections.add(external.emplace_back(source.open_external(location)).bytes);
  }
  std::string gathered;
  std::string downloaded;
  if (program != nullptr) {
    const auto& [host, device] = program->weights;
    downloaded.resize(device.bytes);
    if (device.bytes > 0) program->target.device->copy_to_host(device.memory.get(), downloaded.data(), device.bytes);
    Json& compiled = metadata["compiled"] = {{"key", key}, {"decisions", hex_checksum(decisions)}};
    compiled["host"] = sections.add(whole_block(host, gathered));
    compiled["device"] = sections.add(downloaded);
  }
  sections.write(metadata.dump(-1, ' ', false, Json::error_handler_t::replace), write);
}

bool is_plan(std::string_view bytes) { return bytes.starts_with(kMagic); }

PlanFile::PlanFile(const onnx::Blob& file, const Reading& reading) {
  std::vector<Section> sections;
  const auto section = [&](const Json& entry, std::string name) {
    const onnx::Blob blob{slice(file.bytes, entry.at("offset"), entry.at("bytes")), file.owner};
    return sections.emplace_back(Section{std::move(name), blob, entry.at("checksum")}).blob;
  };
  const auto weight_block = [&](const Json& entry, std::string name) -> WeightBlock {
    const std::string_view bytes = section(entry, std::move(name)).bytes;
    auto* const start = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data()));
    if (!reading.copies_weights && reinterpret_cast<std::uintptr_t>(start) % kAlignment == 0)
      return {{file.owner, start}, bytes.size()};
    return {sections.back().copy = allocate_pages(bytes.size()), bytes.size()};
  };
  try {
    const Json metadata = parse_stored(metadata_of(file.bytes));
    options_json_ = metadata.at("options").dump();
    source_.model = section(metadata.at("model"), "its model");
    const Json& structure = metadata.at("structure");
    if (structure.at("checksum") != structure_checksum(source_.model.bytes, structure.at("skipped"))) {
      throw damaged("the checksum of its graph does not match");
    }
    std::map<std::string, onnx::Blob> external;
    for (const auto& [location, entry] : metadata.at("external").items())
      external[location] = section(entry, text("\"{}\"", location));
    source_.open_external = [external = std::move(external)](const std::string& location) {
      return external.contains(location) ? external.at(location) : throw damaged(text("it lacks \"{}\"", location));
    };
    if (metadata.contains("compiled")) {
      const Json& compiled = metadata["compiled"];
      key_ = compiled.at("key").get<PlanKey>();
      decisions_checksum_ = compiled.at("decisions");
      weights_ = {weight_block(compiled.at("host"), "its packed weights"),
                  weight_block(compiled.at("device"), "its accelerator's weights")};
    }
    read_sections(std::move(sections), reading);
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  }
}

std::optional<std::string> PlanFile::mismatch(const PlanKey& key, const std::string& decisions,
                                              const Weights& sizes) const {
  for (const auto& [aspect, value] : key) {
    const std::string stored = key_.contains(aspect) ? key_.at(aspect) : "unknown";
    if (stored != value && aspect == "options")
      return "it was saved with another target, precision, shape or other option";
    if (stored != value) return text("it was saved for {} {}, and this is {}", aspect, stored, value);
  }
  const bool is_same = sizes.host.bytes == weights_.host.bytes && sizes.device.bytes == weights_.device.bytes &&
                       decisions_checksum_ == hex_checksum(decisions);
  return is_same ? std::nullopt : std::optional<std::string>("other kernels suit this machine and these options");
}

}  // namespace fractile
