#include "compile/plan_file.hpp"

#include <algorithm>
#include <cstring>

#include "core/checksum.hpp"
#include "core/json.hpp"
#include "core/memory.hpp"
#include "onnx/proto.hpp"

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

WeightBlock weight_block(const onnx::Blob& blob) {
  auto* const start = reinterpret_cast<std::byte*>(const_cast<char*>(blob.bytes.data()));
  if (reinterpret_cast<std::uintptr_t>(start) % kAlignment == 0) return {{blob.owner, start}, blob.bytes.size()};
  WeightBlock copy{allocate_pages(blob.bytes.size()), blob.bytes.size()};
  std::memcpy(copy.memory.get(), start, copy.bytes);
  return copy;
}

}  // namespace

void write_plan(const ModelSource& model, const std::string& options_json, const Program* program, const PlanKey& key,
                FunctionRef<void(std::string_view)> write) {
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
  std::string downloaded;
  if (program != nullptr) {
    const auto& [host, device] = program->weights;
    downloaded.resize(device.bytes);
    if (device.bytes > 0) program->target.device->copy_to_host(device.memory.get(), downloaded.data(), device.bytes);
    Json& compiled = metadata["compiled"] = {{"key", key}, {"decisions", hex_checksum(decisions_of(program->plan))}};
    compiled["host"] = sections.add({reinterpret_cast<const char*>(host.memory.get()), host.bytes});
    compiled["device"] = sections.add(downloaded);
  }
  sections.write(metadata.dump(-1, ' ', false, Json::error_handler_t::replace), write);
}

bool is_plan(std::string_view bytes) { return bytes.starts_with(kMagic); }

PlanFile::PlanFile(const onnx::Blob& file, bool verify) {
  const auto section = [&](const Json& entry, std::string_view name) {
    const std::string_view bytes = slice(file.bytes, entry.at("offset"), entry.at("bytes"));
    if (verify && entry.at("checksum") != hex_checksum(bytes))
      throw damaged(text("the checksum of {} does not match", name));
    return onnx::Blob{bytes, file.owner};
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
    if (!metadata.contains("compiled")) return;
    const Json& compiled = metadata["compiled"];
    key_ = compiled.at("key").get<PlanKey>();
    decisions_checksum_ = compiled.at("decisions");
    weights_ = {weight_block(section(compiled.at("host"), "its packed weights")),
                weight_block(section(compiled.at("device"), "its accelerator's weights"))};
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  }
}

std::optional<std::string> PlanFile::mismatch(const PlanKey& key, const Plan& plan, const Weights& sizes) const {
  for (const auto& [aspect, value] : key) {
    const std::string stored = key_.contains(aspect) ? key_.at(aspect) : "unknown";
    if (stored != value && aspect == "options")
      return "it was saved with another target, precision, shape or other option";
    if (stored != value) return text("it was saved for {} {}, and this is {}", aspect, stored, value);
  }
  const bool is_same = sizes.host.bytes == weights_.host.bytes && sizes.device.bytes == weights_.device.bytes &&
                       decisions_checksum_ == hex_checksum(decisions_of(plan));
  return is_same ? std::nullopt : std::optional<std::string>("other kernels suit this machine and these options");
}

}  // namespace fractile
