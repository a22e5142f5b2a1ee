#include "api/watch.hpp"

#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "tools/dump/dump.hpp"
#include "tools/overflow.hpp"
#include "tools/walk.hpp"

namespace fractile {
namespace {

struct Observers final : Observer {
  std::vector<Observer*> each;

  void before(const KernelInfo& step, const Frame& frame) override {
    for (Observer* observer : each) observer->before(step, frame);
  }
  void after(const KernelInfo& step, const Frame& frame) override {
    for (Observer* observer : each) observer->after(step, frame);
  }
};

}  // namespace

struct [[gnu::visibility("hidden")]] Dump::State {
  DumpWriter writer;
  std::mutex mutex;
};

Dump::Dump(const std::string& folder, const DumpOptions& options) : state_(new State{{folder, options}}) {}

void watch(const RunOptions& options, const Readers& readers, FunctionRef<void(Observer&)> run) {
  const auto run_with = [&](Observer* recorder) {
    OverflowCheck check;
    Observers observers;
    if (recorder != nullptr) observers.each.push_back(recorder);
    if (options.check_overflow) observers.each.push_back(&check);
    run(observers);
  };
  if (options.dump == nullptr) return run_with(nullptr);
  const std::lock_guard lock(options.dump->state().mutex);
  options.dump->state().writer.record(readers, run_with);
}

struct [[gnu::visibility("hidden")]] Debugger::State {
  Session session;
  NamedData inputs;
  NamedData outputs;
  Walk walk{[this](Observer& observer) { outputs = session.state().run(inputs, {}, &observer); }};
};

Debugger::Debugger(const Session& session, const NamedData& inputs) : state_(new State{session, inputs}) {
  reporting(session.state().model->name(), [&] { session.state().checked(inputs); });
}

Debugger::~Debugger() = default;

std::optional<Debugger::Node> Debugger::step() {
  return reporting(state_->session.state().model->name(), [&] { return state_->walk.step(); });
}

std::vector<std::string> Debugger::live() const { return state_->walk.live(); }

Data Debugger::read(const std::string& name, size_t slot) const {
  return reporting("", [&] { return state_->walk.read(name, slot); });
}

const NamedData& Debugger::outputs() const { return state_->outputs; }

}  // namespace fractile
