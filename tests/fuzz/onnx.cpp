#include "api/errors.hpp"
#include "frontends/onnx/import.hpp"
#include "support.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fractile;
  const Source source{{fuzz::as_text(data, size), std::make_shared<int>()}, external_data_in("")};
  fuzz::allow_refusal(
      [&] { reporting("", [&] { onnx::import_model(onnx::parse_model(source.model.bytes), source); }); });
  return 0;
}
