#include "backends/harness.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "backends/cpu/cpu.hpp"
#include "backends/guarded_buffer.hpp"
#include "backends/problem.hpp"
#include "base/platform/memory.hpp"
#include "ir/constants.hpp"
#include "ir/dequantizer.hpp"
#include "kernels/copy/trans_data.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/gemm/low_precision/panels.hpp"

namespace {
std::atomic<size_t> allocation_count = 0;
}

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocation_count;
  return std::malloc(std::max<size_t>(bytes, 1));
}
void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace fractile {
namespace {

// How the inputs of one run lie in memory.
struct Form {
  std::string name = "dense";
  size_t swapped_axis = 0;  // Counted from the last, which is 1: it changes places with the axis before it.
  bool has_gaps_between_rows = false;
  int64_t step = 1;
  bool is_misaligned = false;     // On a device, where tensors are otherwise aligned.
  std::vector<Overlap> overlaps;  // The inputs that lie inside an output.

  Shape strides(const Shape& shape) const {
    Shape order = Shape::filled(shape.size(), 0);  // From the fastest axis to the slowest.
    std::iota(std::reverse_iterator(order.end()), std::reverse_iterator(order.begin()), 0);
    if (swapped_axis > 0 && swapped_axis < shape.size()) std::swap(order[swapped_axis - 1], order[swapped_axis]);
    Shape strides = order;
    int64_t stride = step;
    for (int64_t axis : order) {
      strides[axis] = stride;
      stride = stride * shape[axis] + (has_gaps_between_rows ? 3 : 0);
    }
    return strides;
  }
};

Tensor in_layout(const Tensor& plain, const Layout& layout, DType dtype) {
  const Shape shape = plain.shape();
  Tensor stored(dtype, {layout.physical_shape(shape).product()});
  kernels::TransData(shape, Layout(), plain.dtype(), layout, dtype).run(plain.data(), stored.data());
  return stored;
}

void expect_zero_padding(const Operand& operand, const std::byte* stored) {
  const int64_t count = operand.layout.physical_shape(operand.shape).product();
  if (count == operand.shape.product()) return;
  const Tensor ones(DType::kUInt8, operand.shape);
  std::memset(ones.data(), 1, ones.size());
  const Tensor is_element = in_layout(ones, operand.layout, DType::kUInt8);
  const auto* mask = static_cast<const char*>(is_element.data());
  const std::vector<double> values = to_vector<double>(Tensor::borrow(operand.dtype, Shape{count}, stored));
  for (int64_t i = 0; i < count; ++i) {
    if (mask[i] == 0 && values[i] != 0) FAIL() << text("the padding at element {} is {}", i, values[i]);
  }
}

// One signature, with its inputs in one form.
class Trial {
 public:
  Trial(const Problem& problem, const Signature& signature, Form form)
      : problem_(problem), signature_(signature), form_(std::move(form)) {
    for (size_t i = 0; i < signature.inputs.size(); ++i) inputs_.push_back(describe_input(i));
    for (size_t i = 0; i < signature.outputs.size(); ++i)
      outputs_.push_back(dense_operand(signature.outputs[i], problem.expected(i)));
  }

  bool has_strided_input() const {
    return std::ranges::any_of(inputs_,
                               [](const Operand& x) { return x.layout.is_plain() && !is_dense(x.shape, x.strides); });
  }

  bool is_fed(size_t input) const {
    return signature_.inputs[input].is_read && !problem_.node().input(input)->fact.is_constant();
  }

  void check_alias() const {
    const Tensor stored = in_layout(problem_.input(0), inputs_[0].layout, inputs_[0].dtype);
    ASSERT_EQ(stored.size_bytes(), outputs_[0].size_bytes(outputs_[0].shape));
    check_output(0, view_of(stored).bytes());
  }

  void check_view() {
    std::vector<TensorView> inputs;
    std::vector<TensorView> outputs;
    for (size_t i = 0; i < inputs_.size(); ++i) inputs.push_back(view_of(problem_.input(i)));
    for (const Operand& y : outputs_) outputs.push_back({y.dtype, y.shape});
    const std::byte* source = store_input(0).host();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor copy(outputs[i].dtype, outputs[i].shape);
      if (copy.size() == 0) continue;
      const Strided view = problem_.node().op().view(inputs_[0].strides, Evaluation(inputs, outputs), i).value();
      kernels::StridedCopy(outputs[i].shape, size_of(copy.dtype()), view.strides, outputs_[i].strides)
          .run(source + view.offset * size_of(copy.dtype()), copy.data());
      check_output(i, view_of(copy).bytes());
    }
  }

  // Returns the overlaps that the task allows.
  std::vector<Overlap> check(int threads) {
    SCOPED_TRACE(text("{}, {} thread(s)", form_.name, threads));
    const Task task = signature_.kernel->bind({inputs_, outputs_, Threads(threads)});
    std::vector<std::vector<char>> first_results;
    for (bool is_first : {true, false}) {
      place_buffers(task);
      // A kernel may count on nothing in its workspace.
      std::memset(workspace_->host(), is_first ? 0xFF : 0x3C, workspace_->size());
      const size_t allocations = launch(task);
      for (size_t i = 0; i < outputs_.size(); ++i) {
        if (is_first) check_output(i, results_[i]->host());
        if (is_first) first_results.push_back(results_[i]->contents());
        EXPECT_TRUE(results_[i]->contents() == first_results[i]) << "a second run gives other bits";
      }
      EXPECT_TRUE(is_first || allocations == 0 || outputs_[0].device != nullptr) << "a second run allocates";
    }
    return task.overlaps;
  }

 private:
  static Operand dense_operand(const Storage& storage, const Tensor& tensor) {
    return {storage, tensor.shape(), storage.layout.is_plain() ? dense_strides(tensor.shape()) : Shape()};
  }

  Operand describe_input(size_t index) const {
    const Tensor& tensor = problem_.input(index);
    if (!tensor) return {};
    const Port& port = signature_.inputs[index];
    EXPECT_TRUE(port.packing.empty() || !is_fed(index)) << "only a constant can be packed";
    Operand operand = dense_operand(port, tensor);
    if (problem_.node().op().traits().is_shape_input(index)) {
      operand.constant = tensor.data();
    } else if (is_fed(index) && port.layout.is_plain() && port.accepts(operand.shape, form_.strides(operand.shape))) {
      operand.strides = form_.strides(operand.shape);
    }
    if (form_.is_misaligned && port.device != nullptr) operand.misalignment_bytes = size_of(port.dtype);
    return operand;
  }

  GuardedBuffer& add_buffer(size_t bytes, size_t alignment, Device* device, size_t misalignment = 0) {
    return buffers_.emplace_back(bytes, device != nullptr ? kAlignment : alignment, device, misalignment);
  }

  GuardedBuffer& pack_input(size_t index) {
    GuardedBuffer& packed = add_buffer(signature_.kernel->packed_bytes(index), kAlignment, inputs_[index].device);
    std::memset(packed.host(), 0, packed.size());
    // Weights in a mapped file have no alignment.
    std::deque<GuardedBuffer> files;
    const auto unaligned = [&](const Tensor& part) {
      if (!part) return part;
      std::byte* copy = files.emplace_back(part.size_bytes() + 1, 2, nullptr).host() + 1;
      std::memcpy(copy, part.data(), part.size_bytes());
      return Tensor::borrow(part.dtype(), part.shape(), copy);
    };
    const Value& value = *problem_.node().input(index);
    const Encoding& encoding = signature_.inputs[index].encoding;
    const EncodedWeight weights = !encoding ? EncodedWeight{problem_.input(index)}
                                  : encoding == encoding_of(value)
                                      ? materialize_encoded(value)
                                      : kernels::encode_weight(unaligned(problem_.input(index)), encoding);
    signature_.kernel->pack(index,
                            {unaligned(weights.elements), unaligned(weights.scales), unaligned(weights.offsets),
                             unaligned(weights.factors)},
                            packed.host());
    return packed;
  }

  GuardedBuffer& store_input(size_t index) {
    const Operand& x = inputs_[index];
    if (x.encoding) {
      const auto [codes, coding] = problem_.codes(index);
      GuardedBuffer& buffer = add_buffer(x.size_bytes(x.shape), 1, nullptr);
      std::memcpy(buffer.host(), in_layout(codes, x.layout, x.dtype).data(), codes.size());
      if (x.encoding.is_carried) std::memcpy(buffer.host() + codes.size(), &coding, sizeof coding);
      return buffer;
    }
    const Tensor stored = in_layout(problem_.input(index), x.layout, x.dtype);
    const Shape shape = x.layout.is_plain() ? x.shape : Shape{stored.size()};
    const Shape strides = x.layout.is_plain() ? x.strides : Shape{1};
    int64_t span = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) span += (shape[axis] - 1) * strides[axis];
    GuardedBuffer& buffer =
        add_buffer(stored.size() == 0 ? 0 : span * size_of(x.dtype), size_of(x.dtype), x.device, x.misalignment_bytes);
    kernels::StridedCopy(shape, size_of(x.dtype), dense_strides(shape), strides).run(stored.data(), buffer.host());
    return buffer;
  }

  void place_buffers(const Task& task) {
    buffers_.clear();
    results_.clear();
    unchanged_.clear();
    input_addresses_.assign(inputs_.size(), nullptr);
    for (const Operand& y : outputs_)
      results_.push_back(&add_buffer(y.size_bytes(y.shape), size_of(y.dtype), y.device));
    workspace_ = &add_buffer(task.workspace_bytes, kAlignment, outputs_[0].device);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i] || !signature_.inputs[i].is_read) continue;
      const GuardedBuffer& buffer = signature_.inputs[i].packing.empty() ? store_input(i) : pack_input(i);
      input_addresses_[i] = buffer.address();
      unchanged_.emplace_back(&buffer, buffer.contents());
      const auto overlap = std::ranges::find(form_.overlaps, i, &Overlap::input);
      if (overlap == form_.overlaps.end()) continue;
      const GuardedBuffer& result = *results_[overlap->output];
      FRACTILE_ASSERT(overlap->offset_bytes + buffer.size() <= result.size());
      std::memcpy(result.host() + overlap->offset_bytes, buffer.host(), buffer.size());
      input_addresses_[i] = result.address() + overlap->offset_bytes;
    }
  }

  // Returns the number of allocations.
  size_t launch(const Task& task) {
    std::vector<void*> output_addresses;
    for (const GuardedBuffer* result : results_) output_addresses.push_back(result->address());
    for (const GuardedBuffer& buffer : buffers_) buffer.upload();
    const size_t before = allocation_count;
    task.run({input_addresses_.data(), output_addresses.data(), workspace_->address(), &scratch_, 0, nullptr});
    const size_t allocations = allocation_count - before;
    for (const GuardedBuffer& buffer : buffers_) {
      buffer.download();
      EXPECT_TRUE(buffer.has_intact_margins()) << "written outside a buffer";
    }
    for (const auto& [buffer, contents] : unchanged_) EXPECT_TRUE(buffer->contents() == contents) << "an input changed";
    return allocations;
  }

  void check_output(size_t index, const std::byte* stored) const {
    const Operand& y = outputs_[index];
    const Tensor plain(problem_.expected(index).dtype(), y.shape);
    kernels::TransData(y.shape, y.layout, y.dtype, Layout(), plain.dtype()).run(stored, plain.data());
    if (y.encoding) {
      const Coding coding = coding_of(y.encoding, stored, plain.size());
      for (float& code : std::span(static_cast<float*>(plain.data()), plain.size()))
        code = (code - coding.zero_point) * coding.scale;
    }
    problem_.compare(signature_, index, plain);
    expect_zero_padding(y, stored);
  }

  const Problem& problem_;
  const Signature& signature_;
  Form form_;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  std::deque<GuardedBuffer> buffers_;
  std::vector<const GuardedBuffer*> results_;
  const GuardedBuffer* workspace_ = nullptr;
  std::vector<std::pair<const GuardedBuffer*, std::vector<char>>> unchanged_;
  std::vector<void*> input_addresses_;
  Scratch scratch_;
};

void check_signature(const Problem& problem, const Signature& signature) {
  ASSERT_EQ(signature.inputs.size(), problem.node().inputs().size());
  ASSERT_EQ(signature.outputs.size(), problem.node().outputs().size());
  SCOPED_TRACE(text("{} ({} -> {})", signature.name, join(signature.inputs), join(signature.outputs)));
  EXPECT_TRUE(std::isfinite(signature.cost_ns) && signature.cost_ns >= 0) << "the cost is " << signature.cost_ns;
  Trial dense(problem, signature, {});
  if (signature.kind == Signature::Kind::kAlias) return dense.check_alias();
  if (signature.kind == Signature::Kind::kView) return dense.check_view();
  bool has_elements = false;
  for (size_t i = 0; i < signature.outputs.size(); ++i) has_elements |= problem.expected(i).size() > 0;
  if (!has_elements) return;

  std::vector<Form> forms;
  for (const Form& form :
       {Form{.name = "gaps between rows", .has_gaps_between_rows = true},
        Form{.name = "gaps between elements", .step = 2}, Form{.name = "transposed", .swapped_axis = 1},
        Form{.name = "rows transposed", .swapped_axis = 2}}) {
    if (Trial(problem, signature, form).has_strided_input()) forms.push_back(form);
  }
  if (signature.outputs[0].device != nullptr) forms.push_back({.name = "misaligned", .is_misaligned = true});
  Form holding{.name = "inputs inside the output"};
  for (const Overlap& overlap : dense.check(1)) {
    if (overlap.is_overwritten && dense.is_fed(overlap.input))
      forms.push_back({.name = text("over input {}", overlap.input), .overlaps = {overlap}});
    // Every other input of a concatenation stays outside, since the planner cannot always place them all.
    if (!overlap.is_overwritten && overlap.input % 2 == 0) holding.overlaps.push_back(overlap);
  }
  if (!holding.overlaps.empty()) forms.push_back(holding);
  dense.check(2);
  for (const Form& form : forms) {
    for (int threads : {1, 2}) Trial(problem, signature, form).check(threads);
  }
}

void check_offers(const Provider& provider, const Problem& problem, const KernelCase& options) {
  Offers offers;
  provider.offer(problem.node(), offers);
  std::vector<std::string> names;
  for (const Signature& signature : offers.signatures) names.push_back(signature.name);
  const std::string answer = text("offered: {}; declined: {}", join(names), join(offers.refusals, "; "));
  EXPECT_FALSE(names.empty()) << "nothing is " << answer;
  for (const std::string& name : options.offers)
    EXPECT_TRUE(std::ranges::count(names, name) > 0) << name << " is not " << answer;
  for (const Signature& signature : offers.signatures) check_signature(problem, signature);
}

}  // namespace

void check_kernels(const Provider& provider, std::string_view node, const KernelCase& options) {
  SCOPED_TRACE(node);
  const kernels::Isa before = kernels::active_isa();
  try {
    const Problem problem(node, options);
    for (kernels::Isa isa : kernels::supported_isas()) {
      SCOPED_TRACE(to_string(isa));
      kernels::set_active_isa(isa);
      check_offers(provider, problem, options);
    }
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  kernels::set_active_isa(before);
}

void check_simd(std::string_view node, const KernelCase& options) { check_kernels(*simd_provider(), node, options); }

void check_kernels_once(const Provider& provider, std::string_view node, const KernelCase& options) {
  SCOPED_TRACE(node);
  EXPECT_NO_THROW(check_offers(provider, Problem(node, options), options));
}

Offers offers_for(const Provider& provider, std::string_view node, const KernelCase& options) {
  Offers offers;
  provider.offer(Problem(node, options).node(), offers);
  return offers;
}

}  // namespace fractile
