#include "backends/plugin/plugin.hpp"

#include <algorithm>
#include <cmath>

#include "backends/plugin/call.hpp"
#include "backends/plugin/operator.hpp"

namespace fractile {
namespace plugin {
namespace {

struct Entry {
  std::shared_ptr<const Library> library;
  const FractilePluginKernel* kernel;

  std::string name() const { return text("{}.{}", library->name(), kernel->name); }
};

Task bind(const Entry& entry, const Op& op, const BindArguments& arguments) {
  const auto call = std::make_shared<Call>(op);
  for (const auto& operands : {arguments.inputs, arguments.outputs}) {
    for (const Operand& operand : operands) call->add(operand, operand.shape);
  }
  const FractilePluginNode node = call->node(arguments.inputs.size(), arguments.outputs.size());
  const size_t bytes = entry.kernel->workspace_bytes != nullptr ? entry.kernel->workspace_bytes(&node) : 0;
  return {[entry, call, node](const Launch& launch) {
            entry.library->check(entry.kernel->launch(&node, launch.inputs, launch.workspace, launch.outputs, nullptr),
                                 ErrorKind::kRuntime);
          },
          checked_bytes({static_cast<int64_t>(bytes)}, 1)};
}

bool is_castable(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

// Only the plugin can compute an operator of its own. Any other keeps its precision, unless a lower one was asked for.
bool may_compute_in(DType dtype, const Node& node) {
  return dtype == DType::kFloat32 || node.op_if<Operator>() != nullptr ||
         node.precision == (dtype == DType::kFloat16 ? Precision::kFloat16 : Precision::kBFloat16);
}

// Gives each port the declared storage, and notes a cast. Throws, with the reason, if a value cannot have it.
void set_ports(const Node& node, std::vector<Port>& ports, const Values& values,
               std::span<const FractilePluginPort> declared, std::string& note) {
  for (size_t i = 0; i < values.size() && !declared.empty(); ++i) {
    if (values[i] == nullptr) continue;
    const FractilePluginPort& wanted = declared[std::min(i, declared.size() - 1)];
    const DType given = values[i]->dtype();
    const DType dtype = wanted.dtype != 0 ? static_cast<DType>(wanted.dtype) : given;
    if (dtype != given) {
      if (!is_castable(dtype) || !is_castable(given) || !may_compute_in(dtype, node))
        throw unsupported("it takes {}, not {}", dtype, given);
      note = text("precision {} from {} to {}", dtype == DType::kFloat32 ? "raised" : "reduced", given, dtype);
    }
    ports[i].dtype = dtype;
    if (wanted.format != nullptr) ports[i].layout = Layout::named(wanted.format, dtype);
    if (ports[i].layout.is_plain()) continue;
    if (!values[i]->fact.shape) throw unsupported("{} needs a rank that is known at load", wanted.format);
    ports[i].layout.physical_shape(typical_shape(values[i]->fact));
  }
}

void require_acceptance(const Entry& entry, const Node& node) {
  if (entry.kernel->decline == nullptr) return;
  Call call(node.op());
  try {
    for (const Values* values : {&node.inputs(), &node.outputs()}) {
      for (const Value* value : *values) call.add(value != nullptr ? &value->fact : nullptr);
    }
  } catch (const NotKnown&) {
    throw unsupported("its conditions need ranks that are known at load");
  }
  const FractilePluginNode view = call.node(node.inputs().size(), node.outputs().size());
  if (const char* reason = entry.kernel->decline(&view)) throw unsupported("{}", reason);
}

double cost_ns(const Entry& entry, const Node& node, const Signature& signature) {
  if (entry.kernel->cost_ns == nullptr) return 0;
  Call call(node.op());
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    call.add(signature.inputs[i], node.input(i) != nullptr ? typical_shape(node.input(i)->fact) : Shape());
  }
  for (size_t i = 0; i < node.outputs().size(); ++i)
    call.add(signature.outputs[i], typical_shape(node.output(i)->fact));
  const FractilePluginNode view = call.node(node.inputs().size(), node.outputs().size());
  const double cost = entry.kernel->cost_ns(&view);
  if (!std::isfinite(cost) || cost < 0) throw unsupported("its cost is {}", cost);
  return cost;
}

// Throws, with the reason, if the kernel cannot run the node.
Signature signature_of(const Entry& entry, const Node& node) {
  const FractilePluginKernel& kernel = *entry.kernel;
  Signature signature = plain_signature(node, entry.name());
  set_ports(node, signature.inputs, node.inputs(), {kernel.inputs, kernel.input_count}, signature.note);
  set_ports(node, signature.outputs, node.outputs(), {kernel.outputs, kernel.output_count}, signature.note);
  require_acceptance(entry, node);
  signature.cost_ns = cost_ns(entry, node, signature);
  signature.kernel = make_kernel(
      [entry, op = node.shared_op()](const BindArguments& arguments) { return bind(entry, *op, arguments); });
  return signature;
}

class PluginProvider final : public Provider {
 public:
  explicit PluginProvider(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  std::string_view name() const override { return "plugin"; }

  void prepare(Graph& graph) const override {
    for (Node& node : graph.nodes()) {
      Offers offers;
      offer(node, offers);
      node.is_pinned = !offers.signatures.empty();
      for (const auto& subgraph : node.subgraphs) prepare(*subgraph);
    }
  }

  void offer(const Node& node, Offers& offers) const override {
    std::vector<std::pair<Signature, bool>> fitting;  // With whether it replaces Fractile's kernels.
    for (const Entry& entry : entries_) {
      if (entry.kernel->op != node.op().name()) continue;
      try {
        fitting.emplace_back(signature_of(entry, node), entry.kernel->cost_ns == nullptr);
      } catch (const Error& error) {
        offers.decline(entry.name(), error.what());
      }
    }
    // Precision changes only where no kernel has the model's.
    const bool has_exact = std::ranges::any_of(fitting, [](const auto& fit) { return fit.first.note.empty(); });
    for (auto& [signature, replaces] : fitting) {
      if (has_exact && !signature.note.empty()) continue;
      offers.add(std::move(signature));
      offers.is_closed |= replaces;
    }
    offers.is_closed |= node.op_if<Operator>() != nullptr;
  }

 private:
  std::vector<Entry> entries_;
};

void add_operators(const std::shared_ptr<const Library>& library, OpRegistry& ops) {
  for (const FractilePluginOperator& definition : library->operators()) {
    const std::string_view name = definition.name;
    if (ops.contains(name)) throw invalid_argument("operator {} exists already: give it a kernel alone", name);
    if (name.starts_with("fractile.")) throw invalid_argument("operator {} is in Fractile's own domain", name);
    ops.add(name, [library, &definition] { return std::make_shared<Operator>(library, definition); });
  }
}

void require_kernel_operator(const FractilePluginKernel& kernel, const OpRegistry& ops) {
  const auto refuse_if = [&](bool condition, std::string_view reason) {
    if (condition) throw invalid_argument("kernel \"{}\" is for {}, which {}", kernel.name, kernel.op, reason);
  };
  refuse_if(!ops.contains(kernel.op), "is not an operator");
  const Traits::Kind kind = ops.traits(kernel.op).kind;
  refuse_if(kind == Traits::Kind::kComposite, "Fractile expresses through other operators");
  refuse_if(kind == Traits::Kind::kDynamic || kind == Traits::Kind::kShapeOnly, "the runtime itself evaluates");
}

}  // namespace
}  // namespace plugin

std::shared_ptr<const Provider> load_plugins(std::span<const std::string> paths, OpRegistry& ops) {
  std::vector<plugin::Entry> entries;
  for (const std::string& path : paths) {
    try {
      const auto library = std::make_shared<const plugin::Library>(path);
      plugin::add_operators(library, ops);
      for (const FractilePluginKernel& kernel : library->kernels()) {
        plugin::require_kernel_operator(kernel, ops);
        entries.push_back({library, &kernel});
      }
    } catch (const Error& error) {
      throw error.kind() == ErrorKind::kIo ? error : within(text("plugin {}", path), error);
    }
  }
  return std::make_shared<plugin::PluginProvider>(std::move(entries));
}

}  // namespace fractile
