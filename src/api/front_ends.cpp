#include "api/front_ends.hpp"

#include "api/errors.hpp"
#include "fractile/initializers.hpp"
#include "frontends/mindir/model.hpp"
#include "frontends/onnx/model.hpp"
#include "frontends/onnx/replace_tensors.hpp"

namespace fractile {

std::unique_ptr<Model> read_model(const Source& source) {
  // An ONNX file has no mark to know it by, so that front end comes last and takes whatever the others leave.
  constexpr FrontEnd kFrontEnds[] = {mindir::read_model, onnx::read_model};
  for (const FrontEnd front_end : kFrontEnds) {
    if (std::unique_ptr<Model> model = front_end(source)) return model;
  }
  throw invalid_model("it is in no format that this release reads");
}

void require_onnx(std::string_view model, std::string_view task) {
  if (mindir::is_mindir(model)) throw unsupported("{} needs an ONNX model, but this is a MindIR model", task);
}

std::string with_added_outputs(std::string_view model, const std::vector<std::string>& names) {
  return onnx::add_outputs(model, names);
}

std::string replace_initializers(std::span<const std::byte> model, const std::map<std::string, Tensor>& tensors,
                                 bool must_exist) {
  return reporting("", [&] {
    const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
    require_onnx(bytes, "replacing an initializer");
    return onnx::replace_initializers(bytes, tensors, must_exist);
  });
}

}  // namespace fractile
