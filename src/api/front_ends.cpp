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

std::string with_added_outputs(std::string_view model, const std::vector<std::string>& names) {
  return onnx::add_outputs(model, names);
}

std::string replace_initializers(std::span<const std::byte> model, const std::map<std::string, Tensor>& tensors,
                                 bool must_exist) {
  return reporting("", [&] {
    return onnx::replace_initializers({reinterpret_cast<const char*>(model.data()), model.size()}, tensors, must_exist);
  });
}

}  // namespace fractile
