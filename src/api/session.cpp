#include <filesystem>

#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "base/platform/file_writer.hpp"
#include "tools/explain/explain.hpp"

namespace fractile {

Session::Session(const std::string& path, const SessionOptions& options)
    : state_(reporting(path, [&] { return std::make_shared<State>(path, map_file(path), options); })) {}

Session::Session(std::span<const std::byte> bytes, const SessionOptions& options, std::shared_ptr<const void> owner) {
  state_ = reporting("", [&] {
    const std::string_view given(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return std::make_shared<State>("", owner ? Blob{given, owner} : blob_of(std::string(given)), options);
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
  return reporting(state_->model->name(), [&] {
    const Program& program = state_->engine->program();
    return with_page(fractile::explain(program, state_->threads), "explain",
                     state_->caption(typical_inputs_text(program.plan)));
  });
}

void Session::save(const std::string& path) const {
  reporting(path, [&] {
    if (!state_->is_from_plan) state_->refuse_to_replace_model(path);
    FileWriter file(path, state_->readers);
    // A plan that is saved over itself may be the only copy of its weights, so they are not narrowed then.
    std::error_code absent;
    const bool is_own_file = !state_->files.empty() && std::filesystem::equivalent(state_->files[0], path, absent);
    write_plan(state_->to_plan(/*may_narrow=*/!is_own_file), [&](std::string_view bytes) { file.write(bytes); });
    file.commit();
  });
}

std::string Session::serialize() const {
  return reporting(state_->model->name(), [&] {
    std::string plan;
    write_plan(state_->to_plan(/*may_narrow=*/false), [&](std::string_view bytes) { plan += bytes; });
    return plan;
  });
}

void Session::trim() const { state_->trim(); }

}  // namespace fractile
