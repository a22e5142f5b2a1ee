// A program on ONNX Runtime's own C++ header, which knows nothing of Fractile. It prints what it learns, one fact on a
// line, and writes MiniLM's embeddings to a file. files.py makes the models.
//
// usage: program MINILM.onnx KINDS.onnx EMBEDDINGS.bin

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <iostream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

namespace {

using Shape = std::vector<int64_t>;

template <class Range>
void print_all(const Range& range) {
  std::cout << '[';
  for (const auto& element : range) std::cout << element << ',';
  std::cout << ']';
}

void print_type(Ort::ConstTypeInfo type) {
  if (type.GetONNXType() == ONNX_TYPE_TENSOR) {
    const auto tensor = type.GetTensorTypeAndShapeInfo();
    std::cout << "tensor " << tensor.GetElementType();
    print_all(tensor.GetShape());
    print_all(tensor.GetSymbolicDimensions());
  } else if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    std::cout << "sequence of ";
    print_type(type.GetSequenceTypeInfo().GetSequenceElementType().GetConst());
  } else if (type.GetONNXType() == ONNX_TYPE_MAP) {
    std::cout << "map of " << type.GetMapTypeInfo().GetMapKeyType() << " to ";
    print_type(type.GetMapTypeInfo().GetMapValueType().GetConst());
  } else {
    std::cout << "optional ";
    print_type(type.GetOptionalTypeInfo().GetOptionalElementType().GetConst());
  }
}

void print_value(const Ort::Value& value) {
  print_type(value.GetTypeInfo().GetConst());
  if (!value.IsTensor()) {
    for (size_t i = 0; i < value.GetCount(); ++i) {
      std::cout << " (";
      print_value(value.GetValue(i, Ort::AllocatorWithDefaultOptions()));
      std::cout << ')';
    }
  } else if (const auto info = value.GetTensorTypeAndShapeInfo();
             info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    for (size_t i = 0; i < info.GetElementCount(); ++i) std::cout << " '" << value.GetStringTensorElement(i) << '\'';
  } else {
    const auto* const bytes = static_cast<const unsigned char*>(value.GetTensorRawData());
    print_all(std::vector<int>(bytes, bytes + value.GetTensorSizeInBytes()));
  }
}

void print_session(const Ort::Session& session) {
  const auto print_list = [&](const char* role, const std::vector<std::string>& names, auto type_of) {
    for (size_t i = 0; i < names.size(); ++i) {
      std::cout << role << ' ' << names[i] << ": ";
      print_type((session.*type_of)(i).GetConst());
      std::cout << '\n';
    }
  };
  print_list("input", session.GetInputNames(), &Ort::Session::GetInputTypeInfo);
  print_list("overridable", session.GetOverridableInitializerNames(), &Ort::Session::GetOverridableInitializerTypeInfo);
  print_list("output", session.GetOutputNames(), &Ort::Session::GetOutputTypeInfo);

  Ort::AllocatorWithDefaultOptions allocator;
  const Ort::ModelMetadata model = session.GetModelMetadata();
  std::cout << "made by " << model.GetProducerNameAllocated(allocator).get() << ", graph "
            << model.GetGraphNameAllocated(allocator).get() << '\n';
  std::map<std::string, std::string> metadata;
  for (const auto& key : model.GetCustomMetadataMapKeysAllocated(allocator))
    metadata[key.get()] = model.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
  for (const auto& [key, value] : metadata) std::cout << key << " = " << value << '\n';
}

template <class Body>
void print_failure(const char* what, Body body) {
  try {
    body();
    std::cout << what << " succeeds\n";
  } catch (const Ort::Exception& error) {
    std::cout << what << " fails with code " << error.GetOrtErrorCode() << '\n';
  }
}

template <class T>
Ort::Value tensor(const std::vector<T>& elements, const Shape& shape) {
  auto value = Ort::Value::CreateTensor<T>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::copy(elements.begin(), elements.end(), value.template GetTensorMutableData<T>());
  return value;
}

Ort::Value strings(const std::vector<const char*>& elements) {
  const int64_t size = elements.size();
  auto value =
      Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &size, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(elements.data(), elements.size());
  return value;
}

// Runs MiniLM in each of the three ways.
void embed(const Ort::Env& env, const char* path, std::ofstream& file) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableCpuMemArena();
  Ort::Session session(env, path, options);
  print_session(session);
  const auto save = [&](const Ort::Value& value) {
    print_all(value.GetTensorTypeAndShapeInfo().GetShape());
    file.write(static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes());
  };

  const char* const names[] = {"token_type_ids", "attention_mask", "input_ids"};
  const char* const output = "last_hidden_state";
  const Shape shape{1, 4};
  const Ort::Value inputs[] = {tensor<int64_t>({0, 0, 0, 0}, shape), tensor<int64_t>({1, 1, 1, 1}, shape),
                               tensor<int64_t>({101, 7592, 2088, 102}, shape)};
  save(session.Run({}, names, inputs, 3, &output, 1).front());

  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<float> buffer(4 * 384);
  const Shape embedded{1, 4, 384};
  const auto bound = Ort::Value::CreateTensor(memory, buffer.data(), buffer.size(), embedded.data(), embedded.size());
  Ort::IoBinding binding(session);
  for (size_t i = 0; i < 3; ++i) binding.BindInput(names[i], inputs[i]);
  binding.BindOutput(output, bound);
  session.Run({}, binding);
  save(bound);
  binding.BindOutput(output, memory);
  session.Run({}, binding);
  print_all(binding.GetOutputNames());
  save(binding.GetOutputValues().front());

  Ort::Value later{nullptr};
  std::promise<bool> has_succeeded;
  const auto finish = [](void* promise, OrtValue**, size_t count, OrtStatus* status) {
    static_cast<std::promise<bool>*>(promise)->set_value(Ort::Status(status).IsOK() && count == 1);
  };
  Ort::RunOptions run_options;
  session.RunAsync(run_options, names, inputs, 3, &output, &later, 1, finish, &has_succeeded);
  if (has_succeeded.get_future().get()) save(later);
  std::cout << '\n';

  const char* const unknown = "unknown";
  const Ort::Value floats[] = {tensor<float>({0}, {1, 1}), tensor<float>({0}, {1, 1}), tensor<float>({0}, {1, 1})};
  print_failure("an unknown output", [&] { session.Run({}, names, inputs, 3, &unknown, 1); });
  print_failure("an unknown input", [&] { session.Run({}, &unknown, inputs, 1, &output, 1); });
  print_failure("the wrong type", [&] { session.Run({}, names, floats, 3, &output, 1); });
  print_failure("a terminated run", [&] { session.Run(run_options.SetTerminate(), names, inputs, 3, &output, 1); });
  print_failure("a later run", [&] { session.Run(run_options.UnsetTerminate(), names, inputs, 3, &output, 1); });
}

// Runs a model that takes and gives each kind of value, from memory.
void exchange_kinds(const Ort::Env& env, const char* path) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  float factor = 3;
  const int64_t one = 1;
  const auto scale = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions().GetInfo(), &factor, 1, &one, 1);
  Ort::SessionOptions options;
  options.AddInitializer("scale", scale).AddFreeDimensionOverrideByName("pair", 2);
  Ort::Session session(env, bytes.data(), bytes.size(), options);
  print_session(session);

  std::vector<Ort::Value> elements;
  elements.push_back(tensor<int64_t>({1, 2}, {2}));
  elements.push_back(tensor<int64_t>({3}, {1}));
  const char* const names[] = {"words", "numbers", "counts", "rows", "shift", "maybe"};
  const Ort::Value inputs[] = {strings({"grüß", "", "dich"}),
                               Ort::Value::CreateSequence(elements),
                               Ort::Value::CreateMap(strings({"pear", "apple"}), tensor<float>({1, 2}, {2})),
                               tensor<float>({1, -2, 3, -4}, {2, 2}),
                               tensor<float>({1}, {1}),
                               tensor<float>({5}, {1})};
  const std::vector<std::string> outputs = session.GetOutputNames();
  std::vector<const char*> wanted;
  for (const std::string& name : outputs) wanted.push_back(name.c_str());
  for (const size_t count : {4, 6}) {
    const std::vector<Ort::Value> results = session.Run({}, names, inputs, count, wanted.data(), wanted.size());
    for (size_t i = 0; i < results.size(); ++i) {
      std::cout << outputs[i] << " from " << count << " inputs: ";
      print_value(results[i]);
      std::cout << '\n';
    }
  }
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "program");
  std::ofstream file(arguments[3], std::ios::binary);
  embed(env, arguments[1], file);
  exchange_kinds(env, arguments[2]);

  const Ort::AllocatorWithDefaultOptions allocator;
  const auto memory = allocator.GetInfo();
  std::cout << "memory " << memory.GetAllocatorName() << ' ' << memory.GetAllocatorType() << ' '
            << memory.GetDeviceType() << ' ' << memory.GetMemoryType() << ' '
            << (Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault) == memory) << '\n';
  std::cout << "last provider " << Ort::GetAvailableProviders().back() << ", on " << env.GetEpDevices().back().EpName()
            << '\n';
  print_failure("an absent file", [&] { Ort::Session(env, "absent.onnx", {}); });
  print_failure("a damaged model", [&] { Ort::Session(env, "junk", 4, {}); });
  print_failure("an absent provider", [&] { Ort::SessionOptions().AppendExecutionProvider("QNN"); });
}
