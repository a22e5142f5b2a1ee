#include <map>
#include <utility>

#include "api/onnxruntime/session.hpp"
#include "api/onnxruntime/value.hpp"

namespace fractile::ort {
namespace {

// What a run takes from its options.
struct Control {
  explicit Control(const RunOptions* options) {
    if (options == nullptr) return;
    terminate = options->terminate;
    const auto shrinkage = options->entries.find("memory.enable_memory_arena_shrinkage");
    trims = shrinkage != options->entries.end() && !shrinkage->second.empty();
  }

  std::shared_ptr<const std::atomic<bool>> terminate;
  bool trims = false;
};

struct Input {
  size_t position;
  const Value* value;
};

struct Output {
  size_t position;
  Value* value;  // If it is a tensor, its elements are written. Otherwise it is replaced.
};

// Says which input or output an error is about.
template <class Body>
void about(std::string_view role, std::string_view name, Body body) {
  try {
    body();
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{} \"{}\": {}", role, name, error.what()));
  }
}

// ONNX Runtime does not check the shape of a scalar, and clients often give it the shape [1].
Data to_data(const Value& value, const ValueInfo& info) {
  if (value.kind != Kind::kTensor || value.array.size != 1 || !info.shape || !info.shape->empty())
    return value.to_data();
  return Array::at(value.array.dtype, {}, value.array.data, value.array.owner).to_tensor();
}

void run(const Model& model, const Control& control, std::span<const Input> inputs, std::span<const Output> outputs) {
  if (outputs.empty()) throw invalid("no output is asked for");
  const fractile::Session& session = model.session;
  fractile::RunOptions options;
  if (const std::atomic<bool>* const terminate = control.terminate.get()) {
    if (*terminate) throw Error(ErrorKind::kCancelled, "the run was ended by the terminate flag");
    options.is_cancelled = [terminate] { return terminate->load(std::memory_order_relaxed); };
  }

  const size_t required = session.inputs().size();
  std::vector<Data> given(required + session.overridable_inputs().size());
  for (const Input& input : inputs) {
    const size_t at = input.position;
    const ValueInfo& info = at < required ? session.inputs()[at] : session.overridable_inputs()[at - required];
    about("input", info.name, [&] { given[at] = to_data(*input.value, info); });
  }
  std::vector<Data> results(session.outputs().size());
  for (const auto& [position, value] : outputs) {
    if (value->kind == Kind::kTensor && value->array.is_direct())
      results[position] = to_data(*value, session.outputs()[position]);
  }

  session.run(given, results, options);
  model.pass_on_notices();

  // An output may be asked for twice, and the second must not share the elements of the first.
  std::vector<bool> is_taken(results.size());
  for (const Output& output : outputs) {
    const Data& result = results[output.position];
    const ValueInfo& info = session.outputs()[output.position];
    Value& value = *output.value;
    if (value.kind == Kind::kTensor && result.is_tensor() && result.tensor().data() == value.array.data) continue;
    Value made = Value::of(result, info.dtype);
    if (value.kind == Kind::kTensor) {
      about("output", info.name, [&] { value.array.copy_from(made.tensor()); });
      continue;
    }
    if (made.kind == Kind::kTensor && is_taken[output.position]) made.array = made.array.copy();
    is_taken[output.position] = true;
    value = std::move(made);
  }
  if (control.trims) session.trim();
}

// The arguments of Run or RunAsync. An output that the client has left null is given a value if the run succeeds.
class Call {
 public:
  Call(const Session& session, const RunOptions* options, const char* const* input_names, const Value* const* inputs,
       size_t input_count, const char* const* output_names, size_t output_count, Value** outputs)
      : model_(session.model), control_(options), results_(array(outputs, output_count, "the array of outputs")) {
    const std::span values = array(inputs, input_count, "the array of inputs");
    for (size_t i = 0; const char* name : array(input_names, input_count, "the array of input names")) {
      const size_t position = model_->input_position(required(name, "the name of an input"));
      if (values[i] == nullptr) throw invalid("input \"{}\" is null", name);
      inputs_.push_back({position, values[i++]});
    }
    for (const char* name : array(output_names, output_count, "the array of output names"))
      output_positions_.push_back(model_->output_position(required(name, "the name of an output")));
  }

  // After this, the client may release its handles to the inputs.
  void hold_inputs() {
    held_.reserve(inputs_.size());
    for (Input& input : inputs_) input.value = &held_.emplace_back(*input.value);
  }

  void run() const {
    std::vector<std::unique_ptr<Value>> made(results_.size());
    std::vector<Output> outputs;
    for (size_t i = 0; i < results_.size(); ++i) {
      if (results_[i] == nullptr) made[i] = std::make_unique<Value>();
      outputs.push_back({output_positions_[i], made[i] ? made[i].get() : results_[i]});
    }
    ort::run(*model_, control_, inputs_, outputs);
    for (size_t i = 0; i < results_.size(); ++i) {
      if (made[i]) results_[i] = made[i].release();
    }
  }

 private:
  std::shared_ptr<const Model> model_;
  Control control_;
  std::span<Value*> results_;
  std::vector<Input> inputs_;
  std::vector<Value> held_;
  std::vector<size_t> output_positions_;
};

void Run(Session& session, const RunOptions* options, const char* const* input_names, const Value* const* inputs,
         size_t input_count, const char* const* output_names, size_t output_count, Value** outputs) {
  Call(session, options, input_names, inputs, input_count, output_names, output_count, outputs).run();
}

using Callback = void(void* user_data, Value** outputs, size_t count, Status* status);

void RunAsync(Session& session, const RunOptions* options, const char* const* input_names, const Value* const* inputs,
              size_t input_count, const char* const* output_names, size_t output_count, Value** outputs,
              Callback& callback, void* user_data) {
  const auto call =
      std::make_shared<Call>(session, options, input_names, inputs, input_count, output_names, output_count, outputs);
  call->hold_inputs();
  session.worker.add([call, outputs, output_count, done = &callback, user_data] {
    Status* status = nullptr;
    try {
      call->run();
    } catch (...) {
      status = current_failure("RunAsync");
    }
    done(user_data, outputs, status ? 0 : output_count, status);
  });
}

struct IoBinding {
  struct Bound {
    size_t position;
    Value value;
    bool is_given;  // If not, each run makes a new value, so those of earlier runs stay as they are.
  };

  std::shared_ptr<const Model> model;
  std::map<size_t, Value> inputs;
  std::vector<Bound> outputs;  // In the order of binding.
};

void CreateIoBinding(Session& session, IoBinding*& out) { out = new IoBinding{session.model}; }

void BindInput(IoBinding& binding, std::string_view name, const Value& value) {
  binding.inputs[binding.model->input_position(name)] = value;
}

void BindOutput(IoBinding& binding, std::string_view name, const Value& value) {
  const IoBinding::Bound bound{binding.model->output_position(name), value, value.kind == Kind::kTensor};
  const auto earlier = std::ranges::find(binding.outputs, bound.position, &IoBinding::Bound::position);
  (earlier == binding.outputs.end() ? binding.outputs.emplace_back() : *earlier) = bound;
}

void BindOutputToDevice(IoBinding& binding, std::string_view name, const MemoryInfo& memory) {
  require_host(memory);
  BindOutput(binding, name, {});
}

void ClearBoundInputs(IoBinding* binding) {
  if (binding != nullptr) binding->inputs.clear();
}

void ClearBoundOutputs(IoBinding* binding) {
  if (binding != nullptr) binding->outputs.clear();
}

void RunWithBinding(Session& session, const RunOptions* options, IoBinding& binding) {
  if (binding.model != session.model) throw invalid("the binding was made for another session");
  std::vector<Input> inputs;
  for (const auto& [position, value] : binding.inputs) inputs.push_back({position, &value});
  std::vector<Output> outputs;
  for (IoBinding::Bound& bound : binding.outputs) {
    if (!bound.is_given) bound.value = {};
    outputs.push_back({bound.position, &bound.value});
  }
  run(*session.model, Control(options), inputs, outputs);
}

// The names are joined, with no zero bytes between them.
void GetBoundOutputNames(const IoBinding& binding, Allocator& allocator, char*& joined, size_t*& lengths,
                         size_t& count) {
  std::vector<char> letters;
  std::vector<size_t> sizes;
  for (const IoBinding::Bound& bound : binding.outputs) {
    const std::string& name = binding.model->session.outputs()[bound.position].name;
    letters.insert(letters.end(), name.begin(), name.end());
    sizes.push_back(name.size());
  }
  joined = copy_array(allocator, letters);
  lengths = copy_array(allocator, sizes);
  count = sizes.size();
}

void GetBoundOutputValues(const IoBinding& binding, Allocator& allocator, Value**& out, size_t& count) {
  count = binding.outputs.size();
  out = copy_array(allocator, std::vector<Value*>(count));
  for (size_t i = 0; i < count; ++i) out[i] = new Value(binding.outputs[i].value);
}

}  // namespace

Functions run_functions() {
  return {
      FRACTILE_ORT_GUARDED(Run),
      FRACTILE_ORT_GUARDED(RunAsync),
      FRACTILE_ORT_GUARDED(CreateIoBinding),
      FRACTILE_ORT_GUARDED(BindInput),
      FRACTILE_ORT_GUARDED(BindOutput),
      FRACTILE_ORT_GUARDED(BindOutputToDevice),
      FRACTILE_ORT_PLAIN(ClearBoundInputs),
      FRACTILE_ORT_PLAIN(ClearBoundOutputs),
      FRACTILE_ORT_IGNORED(SynchronizeBoundInputs),
      FRACTILE_ORT_IGNORED(SynchronizeBoundOutputs),
      FRACTILE_ORT_GUARDED(RunWithBinding),
      FRACTILE_ORT_GUARDED(GetBoundOutputNames),
      FRACTILE_ORT_GUARDED(GetBoundOutputValues),
      FRACTILE_ORT_RELEASE(IoBinding),
  };
}

}  // namespace fractile::ort
