#pragma once

#include <stdexcept>
#include <string>

#define FRACTILE_API __attribute__((visibility("default")))

namespace fractile {

enum class ErrorKind {
  kInvalidModel,     // The model, plan or recipe breaks its specification.
  kUnsupported,      // It is valid, but Fractile or this machine cannot run it.
  kInvalidArgument,  // An input or an option does not fit.
  kOutOfMemory,
  kIo,
  kRuntime,  // A kernel, a device or a plugin failed.
  kCancelled,
  kOverflow,  // A run that was checked for them made a NaN or an Inf.
};

// All that Fractile throws.
class FRACTILE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace fractile
