#include "api/onnxruntime/table.hpp"

#include <array>
#include <exception>
#include <new>
#include <utility>

#include "fractile/fractile.hpp"

namespace fractile::ort {
namespace {

// The release whose interface this follows. Clients compare it with the oldest that they accept.
constexpr const char* kVersion = "1.32.0";
// OrtApi only grows at its end, and some clients wrap every entry that they know as they start, so none may be null.
constexpr size_t kSlotCount = 768;
constexpr size_t kFurtherApiSlotCount = 256;

ErrorCode code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidModel:
      return ErrorCode::kInvalidProtobuf;
    case ErrorKind::kUnsupported:
      return ErrorCode::kNotImplemented;
    case ErrorKind::kInvalidArgument:
      return ErrorCode::kInvalidArgument;
    case ErrorKind::kOutOfMemory:
      return ErrorCode::kRuntimeException;
    case ErrorKind::kIo:
      return ErrorCode::kNoSuchFile;
    default:
      return ErrorCode::kFail;
  }
}

Status* CreateStatus(ErrorCode code, const char* message) { return new Status{code, message ? message : ""}; }
ErrorCode GetErrorCode(const Status* status) { return status ? status->code : ErrorCode::kOk; }
const char* GetErrorMessage(const Status* status) { return status ? status->message.c_str() : ""; }
void ReleaseStatus(Status* status) {
  if (status != nullptr && !status->is_permanent) delete status;
}

// It is permanent since the caller of a function that returns nothing, such as ReleaseOp, would not release it.
Status lack_of(std::string_view what) {
  return {ErrorCode::kNotImplemented, fmt::format("Fractile's libonnxruntime does not have {}", what), true};
}

[[gnu::noinline]] Status* lack_of_slot(size_t slot) {
  static auto& lacks = *[] {
    auto* all = new std::vector<Status>;
    for (const char* name : kNames) all->push_back(lack_of(name));
    while (all->size() < kSlotCount)
      all->push_back(
          lack_of(fmt::format("function {} of OrtApi, which is newer than release {}", all->size(), kVersion)));
    return all;
  }();
  return &lacks[slot];
}

template <size_t kSlot>
Status* lacking() {
  return lack_of_slot(kSlot);
}

// C# reads these tables as it starts, so they must exist.
template <Name kName>
const Slot* lacking_api() {
  constexpr Status* (*kLacking)() = [] {
    static auto* const lack = new Status(lack_of(fmt::format("the functions of {}", kName.text)));
    return lack;
  };
  static const auto slots = [] {
    std::array<Slot, kFurtherApiSlotCount> all{};
    all.fill(reinterpret_cast<Slot>(kLacking));
    return all;
  }();
  return slots.data();
}

// As in a build of ONNX Runtime without training.
const Slot* GetTrainingApi(std::uint32_t /*version*/) { return nullptr; }

// Null is how ONNX Runtime says that it has no function of that name.
Slot GetExperimentalFunction(const char* /*name*/) { return nullptr; }

const char* GetBuildInfoString() {
  static const std::string& info = *new std::string("Fractile " + version());
  return info.c_str();
}

Functions table_functions() {
  return {
      FRACTILE_ORT_PLAIN(CreateStatus),
      FRACTILE_ORT_PLAIN(GetErrorCode),
      FRACTILE_ORT_PLAIN(GetErrorMessage),
      FRACTILE_ORT_PLAIN(ReleaseStatus),
      FRACTILE_ORT_PLAIN(GetBuildInfoString),
      FRACTILE_ORT_PLAIN(GetTrainingApi),
      FRACTILE_ORT_PLAIN(GetExperimentalFunction),
      FRACTILE_ORT_ENTRY(GetCompileApi, lacking_api<"OrtCompileApi">),
      FRACTILE_ORT_ENTRY(GetEpApi, lacking_api<"OrtEpApi">),
      FRACTILE_ORT_ENTRY(GetInteropApi, lacking_api<"OrtInteropApi">),
      FRACTILE_ORT_ENTRY(GetModelEditorApi, lacking_api<"OrtModelEditorApi">),
      FRACTILE_ORT_ENTRY(GetModelPackageApi, lacking_api<"OrtModelPackageApi">),
  };
}

template <size_t... kSlots>
std::array<Slot, kSlotCount> make_table(std::index_sequence<kSlots...>) {
  std::array<Slot, kSlotCount> table{reinterpret_cast<Slot>(&lacking<kSlots>)...};
  for (const auto group : {table_functions, container_functions, device_functions, memory_functions, option_functions,
                           run_functions, session_functions, tensor_functions, type_functions}) {
    for (const auto& [name, address] : group()) {
      const auto* const place = std::ranges::find(kNames, name);
      if (place == std::end(kNames)) std::terminate();
      table[place - kNames] = address;
    }
  }
  return table;
}

const Slot* get_api(std::uint32_t /*version*/) {
  static const std::array<Slot, kSlotCount> table = make_table(std::make_index_sequence<kSlotCount>());
  return table.data();
}

}  // namespace

void refuse_null_argument(int position) { throw invalid("argument {} is null", position); }

Status* current_failure(std::string_view function) noexcept {
  const auto status = [&](ErrorCode code, const char* message) {
    return new Status{code, fmt::format("{}: {}", function, message)};
  };
  try {
    throw;
  } catch (const Error& error) {
    return status(code_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return status(ErrorCode::kRuntimeException, "out of memory");
  } catch (const std::exception& error) {
    return status(ErrorCode::kRuntimeException, error.what());
  } catch (...) {
    return status(ErrorCode::kFail, "an allocator or a callback threw");
  }
}

extern "C" FRACTILE_API const ApiBase* OrtGetApiBase() {
  static constexpr ApiBase kBase{get_api, [] { return kVersion; }};
  return &kBase;
}

extern "C" FRACTILE_API Status* OrtSessionOptionsAppendExecutionProvider_CPU(const std::byte* options, int /*arena*/) {
  return Guarded<"OrtSessionOptionsAppendExecutionProvider_CPU", ignore>::call(options);
}

}  // namespace fractile::ort
