#pragma once

#include "frontends/front_end.hpp"

namespace fractile {

// A model whose files are in memory while this lives. Each is opened once, so that all imports find a weight at the
// same address. Any thread may import it.
class OpenModel {
 public:
  OpenModel(const Source& given, FrontEnd front_end, StandIns stand_ins = nullptr);

  const Model* operator->() const { return model_.get(); }
  // Whether the tensor lies in one of those files.
  bool holds(const Tensor& tensor) const;

  Source source;
  StandIns stand_ins;

 private:
  struct Files;
  std::shared_ptr<Files> files_;
  std::unique_ptr<const Model> model_;
};

}  // namespace fractile
