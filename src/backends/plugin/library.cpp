#include "backends/plugin/library.hpp"

#include <algorithm>

#include "base/layout.hpp"
#include "base/platform/file.hpp"
#include "base/platform/system.hpp"
#include "base/spelling.hpp"

namespace fractile::plugin {
namespace {

void require(bool condition, std::string_view complaint) {
  if (!condition) throw invalid_argument("{}", complaint);
}

template <class T>
std::span<const T> table(const T* rows, size_t count, std::string_view name) {
  require(rows != nullptr || count == 0, text("its list of {} is null", name));
  return {rows, count};
}

void check_dtype(std::int32_t dtype) {
  require(dtype == 0 || dtype_from_onnx(dtype), text("{} is not the number of a dtype", dtype));
}

void check_entry(const FractilePluginOperator& op) {
  constexpr std::int32_t kKinds[] = {FRACTILE_PLUGIN_FLOAT, FRACTILE_PLUGIN_INT, FRACTILE_PLUGIN_STRING,
                                     FRACTILE_PLUGIN_FLOATS, FRACTILE_PLUGIN_INTS};
  require(op.infer != nullptr, "it has no shape rule");
  require(op.min_inputs >= 1 && op.min_inputs <= op.max_inputs && op.max_outputs >= 1,
          "it must have 1 <= min_inputs <= max_inputs, and an output");
  for (size_t i = 0; op.output_dtypes != nullptr && i < op.max_outputs; ++i) check_dtype(op.output_dtypes[i]);
  for (const FractilePluginAttributeRule& rule : table(op.attributes, op.attribute_count, "attributes")) {
    require(rule.name != nullptr && std::ranges::count(kKinds, rule.kind) != 0, "an attribute lacks a name or a kind");
  }
}

void check_entry(const FractilePluginKernel& kernel) {
  require(kernel.op != nullptr, "it names no operator");
  require(kernel.launch != nullptr, "it has no launch function");
  for (const auto& ports :
       {table(kernel.inputs, kernel.input_count, "inputs"), table(kernel.outputs, kernel.output_count, "outputs")}) {
    for (const FractilePluginPort& port : ports) {
      check_dtype(port.dtype);
      if (port.format != nullptr) Layout::named(port.format, DType::kFloat32);
    }
  }
}

template <class T>
void check_entries(const T* entries, size_t count, std::string_view kind) {
  for (const T& entry : table(entries, count, text("{}s", kind))) {
    require(entry.name != nullptr, text("one of its {}s has no name", kind));
    try {
      check_entry(entry);
    } catch (const Error& error) {
      throw within(text("{} \"{}\"", kind, entry.name), error);
    }
  }
}

std::shared_ptr<void> open_library(const std::string& path) {
  const MappedFile regular_file(path);  // The loader would wait for ever on a pipe.
  refuse_lfs_pointer(regular_file.bytes());
  return load_library(path);
}

}  // namespace

Library::Library(const std::string& path) : handle_(open_library(path)) {
  const auto entry = reinterpret_cast<decltype(&fractile_plugin)>(find_symbol(handle_, "fractile_plugin"));
  require(entry != nullptr, "it does not export fractile_plugin()");
  plugin_ = entry();
  require(plugin_ != nullptr, "its fractile_plugin() returned null");
  if (plugin_->abi_version != FRACTILE_PLUGIN_ABI_VERSION) {
    throw unsupported("it was built for version {} of the plugin ABI, and this Fractile has version {}",
                      plugin_->abi_version, FRACTILE_PLUGIN_ABI_VERSION);
  }
  require(plugin_->name != nullptr, "it has no name");
  check_entries(plugin_->operators, plugin_->operator_count, "operator");
  check_entries(plugin_->kernels, plugin_->kernel_count, "kernel");
}

void Library::check(const char* message, ErrorKind kind) const {
  if (message != nullptr) throw Error(kind, text("plugin \"{}\": {}", name(), message));
}

}  // namespace fractile::plugin
