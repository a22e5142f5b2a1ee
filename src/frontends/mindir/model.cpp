#include "frontends/mindir/model.hpp"

#include <algorithm>
#include <array>

#include "frontends/mindir/importer.hpp"
#include "frontends/wire.hpp"

namespace fractile::mindir {
namespace {

constexpr char kFirstField = 0x0A;  // Number 1, with a length. An ONNX model has an integer there.

// It is a list of named tensors, each of which spells out its type.
bool is_checkpoint(std::string_view bytes) try {
  if (!bytes.starts_with(kFirstField)) return false;
  Fields first(bytes);
  first.next();
  const std::string_view type = find_field(find_field(first.bytes(), 2).value_or(""), 2).value_or("");
  return std::ranges::any_of(std::array{"Float", "BFloat", "Int", "UInt", "Bool", "str"},
                             [&](const char* name) { return type.starts_with(name); });
} catch (const protozero::exception&) {
  return false;
} catch (const WrongWireType&) {
  return false;
}

void refuse_other_files(std::string_view bytes) {
  // The first byte tells AES-GCM, AES-CBC and SM4-CBC apart.
  if (bytes.starts_with("\xD8\x5E\x3A\x7F") || bytes.starts_with("\xD9\x5E\x3A\x7F") ||
      bytes.starts_with("\xDA\x5E\x3A\x7F")) {
    throw unsupported("it is an encrypted MindSpore file; export the model without enc_key");
  }
  if (bytes.size() >= 8 && bytes.substr(4).starts_with("MSL"))
    throw unsupported("it is a MindSpore Lite model (.ms); use the MindIR file that it was converted from");
  constexpr size_t kVariablesHeaderBytes = 64;
  if (bytes.starts_with('\x01' + std::string(kVariablesHeaderBytes - 1, '\0'))) {
    throw invalid_model(
        "it holds the variables of a split MindIR export; open NAME_graph.mindir, which lies beside NAME_variables");
  }
  if (is_checkpoint(bytes)) {
    throw invalid_model(
        "it is a MindSpore checkpoint (.ckpt), which holds weights but no graph; load it into its network, and export "
        "that with file_format=\"MINDIR\"");
  }
}

// Each tensor or number in a value of this type is an input or output. Those in a tuple are numbered.
void declare(const std::string& name, const AttributeProto& type, std::vector<ValueInfo>& declared) try {
  for (size_t i = 0; type.is_tuple() && !type.has_open_length && i < type.values.size(); ++i)
    declare(text("{}_{}", name, i), type.values[i], declared);
  const AttributeProto* leaf = leaf_type(type);
  if (leaf == nullptr) return;
  ValueInfo& info = declared.emplace_back(ValueInfo{name, dtype_of(leaf->tensors[0])});
  if (leaf->type == AttributeProto::kScalar)
    info.shape.emplace(type.has_open_length ? 1 : 0);
  else if (type.has_open_length)
    info.is_sequence = true;
  else
    info.shape = shape_of(leaf->tensors[0]);
} catch (const Error& error) {
  throw type.is_tuple() ? error : within(text("\"{}\"", name), error);
}

class MindIrModel final : public Model {
 public:
  explicit MindIrModel(const Source& source) : source_(source), proto_(parse_model(source.model.bytes)) {
    declared.info = {.producer_name = std::string(proto_.producer_name),
                     .graph_name = std::string(proto_.graph.name),
                     .description = std::string(proto_.description)};
    for (const auto& [key, value] : proto_.user_info) declared.info.metadata.emplace(key, value);
    declared.info.metadata.emplace("mindspore_version", proto_.model_version);
    for (const auto& [name, type] : proto_.graph.inputs) declare(std::string(own_name(name)), type, declared.inputs);
    declare("output", proto_.graph.output.type, declared.outputs);
    // An argument may be called x_0 beside a tuple x.
    std::set<std::string> taken;
    for (std::vector<ValueInfo>* infos : {&declared.inputs, &declared.outputs}) {
      for (ValueInfo& info : *infos) {
        while (!taken.insert(info.name).second) info.name += text("_{}", taken.size());
      }
    }
  }

  std::unique_ptr<Graph> import(const ImportOptions& options) const override {
    return Importer(proto_, source_, options).run(declared);
  }
  Tensor default_value(const std::string& overridable_input) const override {
    throw invalid_argument("input \"{}\" has no default", overridable_input);
  }
  DetachedModel detach_weights(size_t least_bytes) const override {
    return mindir::detach_weights(proto_, source_, least_bytes);
  }
  HalfModel export_half(const ImportOptions& /*options*/, const std::set<std::string>& /*half_nodes*/) const override {
    throw unsupported("a MindIR model cannot be exported in float16");
  }

 private:
  Source source_;
  ModelProto proto_;
};

}  // namespace

// It starts with a version, such as "1.1".
bool is_mindir(std::string_view bytes) {
  if (bytes.size() < 2 || bytes[0] != kFirstField) return false;
  const std::string_view version = bytes.substr(2, static_cast<unsigned char>(bytes[1]));
  return !version.empty() && version.find_first_not_of("0123456789.") == std::string_view::npos;
}

std::unique_ptr<Model> read_model(const Source& source) {
  if (is_mindir(source.model.bytes)) return std::make_unique<MindIrModel>(source);
  refuse_other_files(source.model.bytes);
  return nullptr;
}

}  // namespace fractile::mindir
