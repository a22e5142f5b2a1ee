#include <algorithm>

#include "backends/ascend_sim/kernels.hpp"
#include "kernels/copy/trans_data.hpp"

namespace fractile::ascend {
namespace {

// The workspace holds the addresses that the arithmetic sees, the plain copies, and then its own workspace.
class StagedTask {
 public:
  StagedTask(const Kernel& arithmetic, const BindArguments& arguments, Overflow overflow)
      : input_count_(arguments.inputs.size()), output_count_(arguments.outputs.size()) {
    workspace_.reserve((input_count_ + output_count_) * sizeof(void*));
    std::vector<Operand> plain(arguments.inputs.begin(), arguments.inputs.end());
    plain.insert(plain.end(), arguments.outputs.begin(), arguments.outputs.end());
    for (size_t i = 0; i < plain.size(); ++i) stage(i, plain[i], arguments.threads, overflow);
    const std::span operands(plain);
    arithmetic_ = arithmetic.bind({operands.first(input_count_), operands.subspan(input_count_), arguments.threads});
    arithmetic_offset_bytes_ = workspace_.reserve(arithmetic_.workspace_bytes);
  }

  size_t workspace_bytes() const { return workspace_.bytes(); }

  void operator()(const Launch& launch) const {
    auto* const workspace = static_cast<std::byte*>(launch.workspace);
    auto** const addresses = static_cast<void**>(launch.workspace);
    std::copy_n(launch.outputs, output_count_, std::copy_n(launch.inputs, input_count_, addresses));
    for (const Copy& copy : results_) addresses[copy.operand] = workspace + copy.offset_bytes;
    for (const Copy& copy : operands_) {
      addresses[copy.operand] = workspace + copy.offset_bytes;
      copy.conversion.run(launch.inputs[copy.operand], addresses[copy.operand]);
    }
    Launch inner = launch;
    inner.inputs = addresses;
    inner.outputs = addresses + input_count_;
    inner.workspace = workspace + arithmetic_offset_bytes_;
    arithmetic_.run(inner);
    for (const Copy& copy : results_) {
      copy.conversion.run(addresses[copy.operand], launch.outputs[copy.operand - input_count_]);
    }
  }

 private:
  struct Copy {
    size_t operand;  // The outputs are numbered after the inputs.
    size_t offset_bytes;
    kernels::TransData conversion;
  };

  void stage(size_t index, Operand& operand, Threads threads, Overflow overflow) {
    constexpr DType kWide = DType::kFloat32;
    if (!operand || !is_float(operand.dtype) || (operand.dtype == kWide && operand.layout.is_plain())) return;
    const Shape shape = operand.shape;
    const size_t offset = workspace_.reserve(kWide, shape);
    if (index < input_count_) {
      operands_.push_back({index, offset, {shape, operand.layout, operand.dtype, Layout(), kWide, threads}});
    } else {
      results_.push_back({index, offset, {shape, Layout(), kWide, operand.layout, operand.dtype, threads, overflow}});
    }
    operand = {{kWide, Layout(), operand.device}, shape, dense_strides(shape)};
  }

  size_t input_count_;
  size_t output_count_;
  Workspace workspace_;
  size_t arithmetic_offset_bytes_ = 0;
  std::vector<Copy> operands_;
  std::vector<Copy> results_;
  Task arithmetic_;
};

}  // namespace

std::shared_ptr<const Kernel> staged(std::shared_ptr<const Kernel> arithmetic, Overflow overflow) {
  return make_kernel([arithmetic = std::move(arithmetic), overflow](const BindArguments& arguments) {
    StagedTask task(*arithmetic, arguments, overflow);
    const size_t workspace_bytes = task.workspace_bytes();
    return Task{std::move(task), workspace_bytes};
  });
}

}  // namespace fractile::ascend
