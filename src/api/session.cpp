#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "api/stored_options.hpp"
#include "base/platform/file_writer.hpp"
#include "tools/explain/explain.hpp"

namespace fractile {

Session::Session(const std::string& path, const SessionOptions& options)
    : state_(reporting(path, [&] { return std::make_shared<State>(path, onnx::map_file(path), options); })) {}

Session::Session(std::span<const std::byte> bytes, const SessionOptions& options, std::shared_ptr<const void> owner) {
  state_ = reporting("", [&] {
    onnx::Blob blob{{reinterpret_cast<const char*>(bytes.data()), bytes.size()}, std::move(owner)};
    if (!blob.owner) {
      const auto copy = std::make_shared<const std::string>(blob.bytes);
      blob = {*copy, copy};
    }
    return std::make_shared<State>("", std::move(blob), options);
  });
}

const std::vector<ValueInfo>& Session::inputs() const { return state_->interface.inputs; }
const std::vector<ValueInfo>& Session::overridable_inputs() const { return state_->interface.overridable; }
const std::vector<ValueInfo>& Session::outputs() const { return state_->interface.outputs; }
const ModelInfo& Session::model_info() const { return state_->interface.info; }
const std::vector<std::string>& Session::notices() const { return state_->notices; }

NamedData Session::run(const NamedData& inputs, const RunOptions& options) const {
  return reporting(state_->model->name(), [&] { return state_->run(inputs, options); });
}

void Session::run(std::span<const Data> inputs, std::span<Data> outputs, const RunOptions& options) const {
  reporting(state_->model->name(), [&] { state_->run(inputs, outputs, options); });
}

void Session::cancel() const { ++state_->cancellations; }

Report Session::explain() const {
  return reporting(state_->model->name(),
                   [&] { return fractile::explain(state_->engine->program(), state_->threads); });
}

void Session::save(const std::string& path) const {
  reporting(path, [&] {
    if (!state_->is_from_plan) state_->refuse_to_replace_model(path);  // A plan holds its whole model.
    FileWriter file(path, state_->readers);
    write_plan(*state_->model, options_to_json(state_->options), &state_->engine->program(), state_->decisions(),
               state_->key, [&](std::string_view bytes) { file.write(bytes); });
    file.commit();
  });
}

std::string Session::serialize() const {
  return reporting(state_->model->name(), [&] {
    std::string plan;
    write_plan(*state_->model, options_to_json(state_->options), nullptr, {}, {},
               [&](std::string_view bytes) { plan += bytes; });
    return plan;
  });
}

void Session::trim() const { state_->trim(); }

}  // namespace fractile
