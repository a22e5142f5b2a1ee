// Compiles only if Fractile's table of ONNX Runtime's C functions agrees with the published header. files.py writes
// `sources.inc`, which includes the library's sources, and `slots.inc`, which has `SLOT(position, name)` for each name.

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <tuple>
#include <type_traits>

#include "api/onnxruntime/table.hpp"

// How a value is passed: nothing, an address of a function, any other address, or an integer of some size.
template <class T>
constexpr int kPassing = std::is_pointer_v<T> ? -1 - std::is_function_v<std::remove_pointer_t<T>> : int{sizeof(T)};
template <>
constexpr int kPassing<void> = 0;

// The size of the number or pointer that an address leads to, or 0 if it leads to something else.
template <class T>
constexpr size_t kTargetBytes = 0;
template <class T>
requires std::is_scalar_v<T> &&
    (!std::is_same_v<std::remove_const_t<T>, std::byte>)constexpr size_t kTargetBytes<T*> = sizeof(T);

template <class Theirs, class Ours>
constexpr bool kAgree = kPassing<Theirs> == kPassing<Ours> &&
                        (kTargetBytes<Theirs> == kTargetBytes<Ours> || kTargetBytes<Theirs> * kTargetBytes<Ours> == 0);

template <class Result, class... Theirs, class OurResult, class... Ours>
constexpr bool agree(Result (*)(Theirs...), OurResult (*)(Ours...)) {
  constexpr bool kResultsAgree = kAgree<Result, OurResult> && std::is_same_v<Result, OrtStatus*> ==
                                                                  std::is_same_v<OurResult, fractile::ort::Status*>;
  if constexpr (sizeof...(Theirs) == sizeof...(Ours)) {
    return kResultsAgree && (kAgree<Theirs, Ours> && ...);
  } else {
    // A function that is ignored reads only its handle.
    return kResultsAgree && (std::is_same_v<Ours, const std::byte*> && ...) && sizeof...(Ours) == 1 &&
           std::is_pointer_v<std::tuple_element_t<0, std::tuple<Theirs...>>>;
  }
}

template <class Theirs, class Ours>
fractile::ort::Function checked() {
  static_assert(agree(Theirs{}, Ours{}));
  return {"", Ours{}};
}

// The functions that Fractile has and that are newer than the header.
struct NewestApi : OrtApi {
  OrtStatus* (*GetMemPatternEnabled)(const OrtSessionOptions*, int*);
  OrtStatus* (*GetSessionExecutionMode)(const OrtSessionOptions*, ExecutionMode*);
  OrtStatus* (*SessionReleaseCapturedGraph)(OrtSession*, int);
  fractile::ort::Slot (*GetExperimentalFunction)(const char*);
  const void* (*GetModelPackageApi)();
};

#undef FRACTILE_ORT_ENTRY
#define FRACTILE_ORT_ENTRY(name, ...) checked<decltype(NewestApi::name), decltype(+&__VA_ARGS__)>()
#define OrtGetApiBase our_api_base
#define OrtSessionOptionsAppendExecutionProvider_CPU our_provider
#include "sources.inc"

#define SLOT(position, name) static_assert(offsetof(OrtApi, name) == (position) * sizeof(void*));
#include "slots.inc"

namespace fractile::ort {

template <class Ours, class Theirs>
constexpr bool equal(Ours ours, Theirs theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(offsetof(Allocator, reserve) == offsetof(OrtAllocator, Reserve));
static_assert(offsetof(EnvCreationOptions, threading) == offsetof(OrtEnvCreationOptions, threading_options));
static_assert(equal(ErrorCode::kFail, ORT_FAIL) && equal(ErrorCode::kInvalidArgument, ORT_INVALID_ARGUMENT) &&
              equal(ErrorCode::kNoSuchFile, ORT_NO_SUCHFILE) &&
              equal(ErrorCode::kRuntimeException, ORT_RUNTIME_EXCEPTION) &&
              equal(ErrorCode::kInvalidProtobuf, ORT_INVALID_PROTOBUF) &&
              equal(ErrorCode::kNotImplemented, ORT_NOT_IMPLEMENTED));
static_assert(equal(Kind::kTensor, ONNX_TYPE_TENSOR) && equal(Kind::kSequence, ONNX_TYPE_SEQUENCE) &&
              equal(Kind::kMap, ONNX_TYPE_MAP) && equal(Kind::kOptional, ONNX_TYPE_OPTIONAL));
static_assert(equal(kRenumbered[0].second, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) &&
              equal(kRenumbered[1].second, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2));

}  // namespace fractile::ort
