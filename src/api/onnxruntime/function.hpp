#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fractile/error.hpp"

// ONNX Runtime's C interface is a table of function pointers. Each of them is written here as a C++ function of the
// same name, which throws, and takes by reference or as a string_view what must not be null.
namespace fractile::ort {

enum class ErrorCode : int {
  kOk = 0,
  kFail = 1,
  kInvalidArgument = 2,
  kNoSuchFile = 3,
  kRuntimeException = 6,
  kInvalidProtobuf = 7,
  kNotImplemented = 9,
};

struct Status {
  ErrorCode code;
  std::string message;
  bool is_permanent = false;  // ReleaseStatus leaves it alone.
};

// For the exception that is being handled, which the function of that name let out.
Status* current_failure(std::string_view function) noexcept;

template <class... Arguments>
Error invalid(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {ErrorKind::kInvalidArgument, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) throw invalid("{} is null", what);
  return pointer;
}

template <class T>
std::span<T> array(T* first, size_t count, std::string_view what) {
  return {count == 0 ? first : required(first, what), count};
}

using Slot = void (*)();

// One entry of the table.
struct Function {
  template <class Signature>
  Function(std::string_view name, Signature* function) : name(name), address(reinterpret_cast<Slot>(function)) {}

  std::string_view name;
  Slot address;
};
using Functions = std::vector<Function>;

Functions container_functions();
Functions device_functions();
Functions memory_functions();
Functions option_functions();
Functions run_functions();
Functions session_functions();
Functions tensor_functions();
Functions type_functions();

// How C passes a parameter.
template <class T>
struct Parameter {
  using InC = T;
  static constexpr bool kIsRequired = false;
  static T from(T given) { return given; }
};
template <class T>
struct Parameter<T&> {
  using InC = T*;
  static constexpr bool kIsRequired = true;
  static T& from(T* given) { return *given; }
};
template <>
struct Parameter<std::string_view> {
  using InC = const char*;
  static constexpr bool kIsRequired = true;
  static std::string_view from(const char* given) { return given; }
};

template <size_t kSize>
struct Name {
  constexpr Name(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }
  char text[kSize];
};

[[noreturn]] void refuse_null_argument(int position);

template <Name kName, auto kBody>
struct Guarded;
template <Name kName, class... Types, void (*kBody)(Types...)>
struct Guarded<kName, kBody> {
  static Status* call(typename Parameter<Types>::InC... arguments) noexcept {
    try {
      int position = 0;
      ((++position,
        Parameter<Types>::kIsRequired && arguments == decltype(arguments){} ? refuse_null_argument(position) : void()),
       ...);
      kBody(Parameter<Types>::from(arguments)...);
      return nullptr;
    } catch (...) {
      return current_failure(kName.text);
    }
  }
};

// C's calling conventions let it leave out the arguments after the first.
inline void ignore(const std::byte& /*handle*/) {}

template <class T>
void release(T* object) {
  delete object;
}

}  // namespace fractile::ort

#define FRACTILE_ORT_ENTRY(name, ...) Function(#name, &__VA_ARGS__)
// One that returns a status.
#define FRACTILE_ORT_GUARDED_BY(name, body) FRACTILE_ORT_ENTRY(name, Guarded<#name, body>::call)
#define FRACTILE_ORT_GUARDED(name) FRACTILE_ORT_GUARDED_BY(name, name)
// A setting that means nothing to Fractile, and cannot change a result.
#define FRACTILE_ORT_IGNORED(name) FRACTILE_ORT_GUARDED_BY(name, ignore)
// One that has no status to return, and so answers a null handle with nothing.
#define FRACTILE_ORT_PLAIN(name) FRACTILE_ORT_ENTRY(name, name)
#define FRACTILE_ORT_RELEASE(type) FRACTILE_ORT_ENTRY(Release##type, release<type>)
