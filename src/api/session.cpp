#include "api/errors.hpp"
#include "api/front_ends.hpp"
#include "api/session_state.hpp"
#include "compile/plan_file/narrow.hpp"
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
const std::vector<std::string>& Session::notices() const { return state_->notices.list(); }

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
    state_->save(path, [&](PlanFile& plan, bool may_narrow) {
      if (!may_narrow) return;
      narrow_weights(plan, read_model, state_->configuration, state_->engine->program(),
                     state_->general_engine ? &state_->general_engine->program() : nullptr, state_->threads);
    });
  });
}

std::string Session::serialize() const {
  return reporting(state_->model->name(), [&] {
    std::string plan;
    write_plan(state_->to_plan(), [&](std::string_view bytes) { plan += bytes; });
    return plan;
  });
}

void Session::trim() const { state_->trim(); }

}  // namespace fractile
