#pragma once

#include "frontends/front_end.hpp"

namespace fractile {

// Reads a model with the front end that knows its contents.
std::unique_ptr<Model> read_model(const Source& source);

// Refuses a model in another format, before any work is spent on `task`.
void require_onnx(std::string_view model, std::string_view task);

// An ONNX model that also returns those of the named tensors which the nodes of its main graph make.
std::string with_added_outputs(std::string_view model, const std::vector<std::string>& names);

}  // namespace fractile
