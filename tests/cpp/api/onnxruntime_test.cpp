#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <future>
#include <protozero/pbf_writer.hpp>

#include "api/onnxruntime/table.hpp"

extern "C" const fractile::ort::ApiBase* OrtGetApiBase();

// These call the table as a client does, and know its types only as addresses. tests/python/test_onnxruntime_library.py
// loads the library itself, and `./dev packages cpp` compares its answers with ONNX Runtime's.
namespace fractile::ort {
namespace {

using Shape = std::vector<int64_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;
constexpr int kFloat = 1, kInt64 = 7, kString = 8, kInt4 = 22;
constexpr int kSequence = 2, kMap = 3;
constexpr size_t kZero = 0, kOne = 1, kTwo = 2;

template <class Result = void*, class... Arguments>
Result raw(std::string_view name, Arguments... arguments) {
  const auto* const place = std::ranges::find(kNames, name);
  if (place == std::end(kNames)) throw std::logic_error(std::string(name));
  return reinterpret_cast<Result (*)(Arguments...)>(OrtGetApiBase()->get_api(24)[place - kNames])(arguments...);
}

// Its code and message, or nothing for success.
std::string describe(void* status) {
  if (status == nullptr) return "";
  std::string said =
      fmt::format("{} {}", raw<int>("GetErrorCode", status), raw<const char*>("GetErrorMessage", status));
  raw<void>("ReleaseStatus", status);
  return said;
}

template <class... Arguments>
std::string failure(std::string_view name, Arguments... arguments) {
  return describe(raw(name, arguments...));
}

template <class... Arguments>
void call(std::string_view name, Arguments... arguments) {
  if (const std::string said = failure(name, arguments...); !said.empty()) throw std::runtime_error(said);
}

template <class Result = void*, class... Arguments>
Result get(std::string_view name, Arguments... arguments) {
  Result result{};
  call(name, arguments..., &result);
  return result;
}

// A model of one node, from "x" to "y". Both have one open extent, or are sequences.
std::string model_of(const char* op, int from, int to, bool are_sequences = false) {
  std::string bytes;
  protozero::pbf_writer model(bytes);
  model.add_int64(1, 10);
  protozero::pbf_writer(model, 8).add_int64(2, 21);
  {
    protozero::pbf_writer entry(model, 14);
    entry.add_string(1, "rate");
    entry.add_string(2, "16000");
  }
  protozero::pbf_writer graph(model, 7);
  {
    protozero::pbf_writer node(graph, 1);
    node.add_string(1, "x");
    node.add_string(2, "y");
    node.add_string(4, op);
    if (from != to) {
      protozero::pbf_writer attribute(node, 5);
      attribute.add_string(1, "to");
      attribute.add_int64(3, to);
      attribute.add_int32(20, 2);
    }
  }
  const auto wrapped = [](int field, const std::string& inside) {
    std::string outside;
    protozero::pbf_writer(outside).add_message(field, inside);
    return outside;
  };
  for (const auto& [field, name, dtype] : {std::tuple(11, "x", from), std::tuple(12, "y", to)}) {
    std::string tensor;
    protozero::pbf_writer(tensor).add_int32(1, dtype);
    const std::string type = wrapped(1, tensor + wrapped(2, wrapped(1, wrapped(2, "n"))));
    graph.add_message(field, wrapped(1, name) + wrapped(2, are_sequences ? wrapped(4, wrapped(1, type)) : type));
  }
  graph.commit();
  return bytes;
}

class OnnxRuntime : public testing::Test {
 protected:
  ~OnnxRuntime() override {
    for (const auto& [type, handle] : owned_) raw<void>("Release" + type, handle);
  }

  void* own(const std::string& type, void* handle) { return owned_.emplace_back(type, handle).second; }

  void* open(const std::string& model, void* options = nullptr) {
    return own("Session", get("CreateSessionFromArray", env, model.data(), model.size(), options));
  }

  void* view(void* data, size_t bytes, const Shape& shape, int dtype) {
    return own("Value", get("CreateTensorWithDataAsOrtValue", memory, data, bytes, shape.data(), shape.size(), dtype));
  }
  void* view(Floats& floats) { return view(floats.data(), 4 * floats.size(), {std::ssize(floats)}, kFloat); }

  void* string_tensor(const std::vector<const char*>& strings) {
    const int64_t size = std::ssize(strings);
    void* const value = own("Value", get("CreateTensorAsOrtValue", allocator, &size, kOne, kString));
    call("FillStringTensor", value, strings.data(), strings.size());
    return value;
  }

  void* part(void* value, int index) { return own("Value", get("GetValue", value, index, allocator)); }

  size_t size(void* value) {
    return get<size_t>("GetTensorShapeElementCount",
                       own("TensorTypeAndShapeInfo", get("GetTensorTypeAndShape", value)));
  }

  Floats floats(void* value) {
    const float* const first = get<float*>("GetTensorMutableData", value);
    return {first, first + size(value)};
  }

  Strings strings(void* value) {
    std::string joined(get<size_t>("GetStringTensorDataLength", value), ' ');
    std::vector<size_t> offsets(size(value));
    call("GetStringTensorContent", value, joined.data(), joined.size(), offsets.data(), offsets.size());
    offsets.push_back(joined.size());
    Strings split;
    for (size_t i = 1; i < offsets.size(); ++i)
      split.push_back(joined.substr(offsets[i - 1], offsets[i] - offsets[i - 1]));
    return split;
  }

  std::string run_failure(void* session, void* x, void* y = nullptr, void* options = nullptr) {
    void* result = y;
    const std::string said = failure("Run", session, options, &input, &x, kOne, &output, kOne, &result);
    if (result != y) own("Value", result);
    return said;
  }

  void* run(void* session, void* x) {
    return own("Value", get("Run", session, nullptr, &input, &x, kOne, &output, kOne));
  }

 private:
  std::vector<std::pair<std::string, void*>> owned_;

 protected:
  const char* input = "x";
  const char* output = "y";
  void* env = own("Env", get("CreateEnv", 2, "test"));
  void* memory = own("MemoryInfo", get("CreateCpuMemoryInfo", 1, 0));
  void* allocator = get("GetAllocatorWithDefaultOptions");
  void* negate = open(model_of("Neg", kFloat, kFloat));
  Floats numbers{1, -2, 3};
  const Floats negated{-1, 2, -3};
};

TEST_F(OnnxRuntime, DescribesAModel) {
  char* const name = get<char*>("SessionGetInputName", negate, kZero, allocator);
  EXPECT_STREQ(name, "x");
  call("AllocatorFree", allocator, name);
  void* const tensor = get("CastTypeInfoToTensorInfo", own("TypeInfo", get("SessionGetOutputTypeInfo", negate, kZero)));
  int64_t extent = 0;
  const char* symbol = nullptr;
  call("GetDimensions", tensor, &extent, kOne);
  call("GetSymbolicDimensions", tensor, &symbol, kOne);
  EXPECT_EQ(get<int>("GetTensorElementType", tensor), kFloat);
  EXPECT_EQ(extent, -1);
  EXPECT_STREQ(symbol, "n");
  EXPECT_EQ(failure("SessionGetInputName", negate, kOne, allocator, &name),
            "2 SessionGetInputName: there is no entry 1 among 1");

  void* const metadata = own("ModelMetadata", get("SessionGetModelMetadata", negate));
  char* const rate = get<char*>("ModelMetadataLookupCustomMetadataMap", metadata, allocator, "rate");
  EXPECT_STREQ(rate, "16000");
  call("AllocatorFree", allocator, rate);
  EXPECT_EQ(get("ModelMetadataLookupCustomMetadataMap", metadata, allocator, "absent"), nullptr);
}

TEST_F(OnnxRuntime, FillsTheClientsBufferAtAnyAlignment) {
  EXPECT_EQ(floats(run(negate, view(numbers))), negated);
  for (const size_t offset : {0, 1}) {
    alignas(float) char x[13];
    alignas(float) char y[13];
    std::memcpy(x + offset, numbers.data(), 12);
    EXPECT_EQ(run_failure(negate, view(x + offset, 12, {3}, kFloat), view(y + offset, 12, {3}, kFloat)), "");
    EXPECT_EQ(std::memcmp(y + offset, negated.data(), 12), 0);
    EXPECT_NE(run_failure(negate, view(numbers), view(y + offset, 12, {2}, kFloat)).find("output \"y\""),
              std::string::npos);
  }
  EXPECT_EQ(floats(run(negate, view(nullptr, 0, {0}, kFloat))), Floats());
}

TEST_F(OnnxRuntime, PacksFourBitTypesTwoToAByte) {
  std::array<uint8_t, 2> packed{0xE1, 0x03};
  EXPECT_EQ(floats(run(open(model_of("Cast", kInt4, kFloat)), view(packed.data(), 2, {3}, kInt4))), numbers);
  void* const result = run(open(model_of("Cast", kFloat, kInt4)), view(numbers));
  EXPECT_EQ(get<size_t>("GetTensorSizeInBytes", result), 2);
  EXPECT_EQ(std::memcmp(get("GetTensorMutableData", result), packed.data(), 2), 0);
}

TEST_F(OnnxRuntime, RunsStringsAndRefusesWhatIsNotUtf8) {
  void* const session = open(model_of("Identity", kString, kString));
  EXPECT_EQ(strings(run(session, string_tensor({"grüß", "", "dich"}))), (Strings{"grüß", "", "dich"}));
  void* const given = string_tensor({"old"});
  EXPECT_EQ(run_failure(session, string_tensor({"new"}), given), "");
  EXPECT_EQ(strings(given), Strings{"new"});
  const std::string said = run_failure(session, string_tensor({"\xC3("}));
  EXPECT_TRUE(said.starts_with("2 Run: input \"x\": ") && said.find("UTF-8") != std::string::npos) << said;
}

TEST_F(OnnxRuntime, RunsSequencesAndSortsMaps) {
  Floats one{7};
  void* const elements[] = {view(numbers), view(one)};
  void* const sequence = own("Value", get("CreateValue", elements, kTwo, kSequence));
  void* const result = run(open(model_of("Identity", kFloat, kFloat, true)), sequence);
  EXPECT_EQ(get<size_t>("GetValueCount", result), 2);
  EXPECT_EQ(floats(part(result, 0)), numbers);
  EXPECT_EQ(floats(part(result, 1)), one);

  void* const columns[] = {string_tensor({"b", "a", "b"}), view(numbers)};
  void* const map = own("Value", get("CreateValue", columns, kTwo, kMap));
  EXPECT_EQ(strings(part(map, 0)), (Strings{"a", "b"}));
  EXPECT_EQ(floats(part(map, 1)), (Floats{-2, 1}));
  EXPECT_EQ(failure("GetTensorMutableData", map, &allocator),
            "2 GetTensorMutableData: the value must be a tensor, but is a map");
}

TEST_F(OnnxRuntime, ABindingKeepsTheOutputsOfEarlierRuns) {
  void* const binding = own("IoBinding", get("CreateIoBinding", negate));
  call("BindOutputToDevice", binding, "y", memory);
  const auto run_bound = [&](Floats& x) {
    call("BindInput", binding, "x", view(x));
    call("RunWithBinding", negate, nullptr, binding);
    void** values = nullptr;
    EXPECT_EQ(get<size_t>("GetBoundOutputValues", binding, allocator, &values), 1);
    void* const value = own("Value", values[0]);
    call("AllocatorFree", allocator, values);
    return value;
  };
  Floats others{4, 5, 6};
  void* const first = run_bound(numbers);
  EXPECT_EQ(floats(run_bound(others)), (Floats{-4, -5, -6}));
  EXPECT_EQ(floats(first), negated);

  call("BindOutput", binding, "y", view(numbers));
  run_bound(numbers);
  EXPECT_EQ(numbers, negated);
  EXPECT_EQ(failure("BindInput", binding, "z", first), "2 BindInput: there is no input \"z\"; the model has \"x\"");
}

TEST_F(OnnxRuntime, TerminateRefusesRunsUntilItIsUnset) {
  void* const options = own("RunOptions", get("CreateRunOptions"));
  call("RunOptionsSetTerminate", options);
  EXPECT_EQ(run_failure(negate, view(numbers), nullptr, options), "1 Run: the run was ended by the terminate flag");
  call("RunOptionsUnsetTerminate", options);
  EXPECT_EQ(run_failure(negate, view(numbers), nullptr, options), "");
}

struct Pending {
  static void finish(void* pending, void** /*outputs*/, size_t count, void* status) {
    Pending& self = *static_cast<Pending*>(pending);
    raw<void>("ReleaseSession", self.session_to_release);
    std::promise(std::move(self.said)).set_value(fmt::format("{} {}", count, describe(status)));
  }

  void* session_to_release = nullptr;
  void* result = nullptr;
  std::promise<std::string> said;
  std::future<std::string> heard = said.get_future();
};

TEST_F(OnnxRuntime, RunAsyncCallsBackHoweverTheSessionEnds) {
  const std::string model = model_of("Neg", kFloat, kFloat);
  int64_t wrong = 0;
  for (const bool is_released_by_callback : {false, true}) {
    void* const session = get("CreateSessionFromArray", env, model.data(), model.size(), nullptr);
    std::array<Pending, 2> runs;
    if (is_released_by_callback) runs[1].session_to_release = session;
    void* const inputs[] = {view(&wrong, 8, {1}, kInt64), view(numbers)};
    for (size_t i = 0; i < 2; ++i) {
      call("RunAsync", session, nullptr, &input, inputs + i, kOne, &output, kOne, &runs[i].result, Pending::finish,
           &runs[i]);
    }
    if (!is_released_by_callback) raw<void>("ReleaseSession", session);
    EXPECT_EQ(runs[0].heard.get(), "0 2 RunAsync: input \"x\" must be float32 [n], but is int64 [1]");
    EXPECT_EQ(runs[0].result, nullptr);
    EXPECT_EQ(runs[1].heard.get(), "1 ");
    EXPECT_EQ(floats(own("Value", runs[1].result)), negated);
  }
}

TEST_F(OnnxRuntime, WarnsThroughTheClientsLogger) {
  Strings heard;
  void* const options = own("SessionOptions", get("CreateSessionOptions"));
  const auto sink = +[](void* log, int, const char*, const char*, const char*, const char* message) {
    static_cast<Strings*>(log)->push_back(message);
  };
  call("SetUserLoggingFunction", options, sink, &heard);
  call("EnableProfiling", options, "profile");
  open(model_of("Neg", kFloat, kFloat), options);
  call("SetSessionLogSeverityLevel", options, 3);
  open(model_of("Neg", kFloat, kFloat), options);
  EXPECT_EQ(heard, Strings{"EnableProfiling is ignored, and no file is written"});
}

TEST_F(OnnxRuntime, BadArgumentsGetClearErrors) {
  void* out = nullptr;
  const int64_t three = 3;
  const int64_t negative = -3;
  EXPECT_EQ(failure("SessionGetInputCount", nullptr, &out), "2 SessionGetInputCount: argument 1 is null");
  EXPECT_EQ(failure("SessionGetInputCount", negate, nullptr), "2 SessionGetInputCount: argument 2 is null");
  EXPECT_EQ(run_failure(negate, nullptr), "2 Run: input \"x\" is null");
  EXPECT_EQ(failure("CreateTensorWithDataAsOrtValue", memory, numbers.data(), size_t{11}, &three, kOne, kFloat, &out),
            "2 CreateTensorWithDataAsOrtValue: the tensor needs 12 bytes, but the buffer has 11");
  EXPECT_NE(failure("CreateTensorAsOrtValue", allocator, &negative, kOne, kFloat, &out), "");
  EXPECT_EQ(failure("CreateTensorAsOrtValue", allocator, &three, kOne, 14, &out),
            "9 CreateTensorAsOrtValue: element type 14 is not supported");
  EXPECT_TRUE(failure("CreateSession", env, "absent.onnx", nullptr, &out).starts_with("3 CreateSession: absent.onnx"));
  EXPECT_TRUE(failure("CreateSessionFromArray", env, "junk", size_t{4}, nullptr, &out).starts_with("7 "));
  EXPECT_EQ(out, nullptr);
}

// The others have no status to return, or take nothing that could be null.
bool returns_a_status(std::string_view name) {
  constexpr std::string_view kOthers[] = {"CreateStatus",
                                          "GetError",
                                          "Release",
                                          "ClearBound",
                                          "MemoryInfoGetDevice",
                                          "MemoryInfoGetVendor",
                                          "KeyValue",
                                          "HardwareDevice_",
                                          "EpDevice_",
                                          "GetBuildInfoString",
                                          "GetRunConfigEntry",
                                          "_HasShape",
                                          "GetExperimentalFunction"};
  const auto is_in_name = [&](std::string_view part) { return name.find(part) != name.npos; };
  if (name == "ReleaseAvailableProviders" || name == "SessionReleaseCapturedGraph" ||
      name == "EpDevice_GetMemoryCapacity")
    return true;
  return !name.ends_with("Api") && std::ranges::none_of(kOthers, is_in_name);
}

TEST_F(OnnxRuntime, EveryFunctionSurvivesNullsAndEachErrorNamesIt) {
  for (const std::string_view name : kNames) {
    if (name == "CreateStatus") continue;
    void* const result = raw(name, kZero, kZero, kZero, kZero, kZero, kZero, kZero, kZero, kZero, kZero, kZero, kZero);
    if (!returns_a_status(name)) continue;
    const std::string said = describe(result);
    EXPECT_TRUE(said.starts_with(fmt::format("2 {}: ", name)) ||
                said == fmt::format("9 Fractile's libonnxruntime does not have {}", name))
        << name << " said: " << said;
  }
  const auto newer = reinterpret_cast<void* (*)()>(OrtGetApiBase()->get_api(99)[500]);
  EXPECT_NE(describe(newer()).find("function 500 of OrtApi"), std::string::npos);
  const auto compile = reinterpret_cast<void* (*)()>(raw<const Slot*>("GetCompileApi")[8]);
  EXPECT_NE(describe(compile()).find("OrtCompileApi"), std::string::npos);
}

}  // namespace
}  // namespace fractile::ort
