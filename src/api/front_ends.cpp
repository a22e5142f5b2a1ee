#include "api/front_ends.hpp"

#include "frontends/onnx/model.hpp"

namespace fractile {

std::unique_ptr<Model> read_model(const Source& source) {
  // An ONNX file has no mark to know it by, so that front end comes last and takes whatever the others leave.
  constexpr FrontEnd kFrontEnds[] = {onnx::read_model};
  for (const FrontEnd front_end : kFrontEnds) {
    if (std::unique_ptr<Model> model = front_end(source)) return model;
  }
  throw invalid_model("it is in no format that this release reads");
}

}  // namespace fractile
