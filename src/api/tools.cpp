#include "fractile/tools.hpp"

#include <cstring>
#include <filesystem>
#include <fstream>

#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "base/io/file_name.hpp"
#include "base/io/npy.hpp"
#include "base/platform/file_writer.hpp"
#include "base/spelling.hpp"
#include "tools/explain/bench.hpp"
#include "tools/summary.hpp"

namespace fractile {

Tensor load_npy(const std::string& path) {
  return reporting(path, [&] { return read_npy(path); });
}

Tensor load_npy(std::span<const std::byte> bytes) {
  return reporting("", [&] { return parse_npy({reinterpret_cast<const char*>(bytes.data()), bytes.size()}); });
}

void save_text(const std::string& path, const std::string& text) { write_file(path, text); }

void require_writable(const std::string& path) { const FileWriter trial(path); }

std::string load_text(const std::string& path) {
  return reporting(path, [&] {
    std::ifstream file(path);  // It may be a pipe.
    if (!file) throw Error(ErrorKind::kIo, text("cannot read: {}", std::strerror(errno)));
    return std::string(text_in(std::string(std::istreambuf_iterator<char>(file), {})));
  });
}

std::vector<std::string> model_files(const Session& session) { return session.state().files; }

void protect_file(const std::string& path, const std::string& role) { protect_from_writers(path, role); }

void save_npy(const std::string& path, const Tensor& tensor) {
  reporting(path, [&] { write_npy(path, view_of(Data(tensor).tensor())); });
}

void save_npy_folder(const std::string& folder, const NamedData& values) {
  std::map<std::string, Tensor> files;
  const auto add = [&](const std::string& stem, const Tensor& tensor) {
    if (!files.emplace(text("{}/{}.npy", folder, stem), tensor).second)
      throw invalid_argument("two values would both be saved as {}.npy", stem);
  };
  for (const auto& [name, data] : values) {
    if (data.is_tensor()) add(file_name_for(name), data.tensor());
    if (data.is_map()) {
      add(file_name_for(name) + ".keys", data.map().keys);
      add(file_name_for(name) + ".values", data.map().values);
    }
    for (size_t i = 0; data.is_sequence() && i < data.sequence().size(); ++i)
      add(text("{}.{}", file_name_for(name), i), data.sequence()[i]);
  }
  make_folder(folder);
  reporting("", [&] {
    FileSet set;
    for (const auto& [path, tensor] : files) write_npy(set.add(path), view_of(tensor));
    for (const auto& [name, data] : values) {
      for (size_t i = data.is_sequence() ? data.sequence().size() : 0; data.is_sequence(); ++i) {
        const std::string stale = text("{}/{}.{}.npy", folder, file_name_for(name), i);
        if (files.contains(stale) || !std::filesystem::is_regular_file(stale)) break;
        set.remove(stale);
      }
    }
    set.commit();
  });
}

Report summarize(const std::vector<ValueInfo>& order, const NamedData& values) {
  return reporting("", [&] { return summarize_values(order, values); });
}

Report bench(const Session& session, const NamedData& inputs, const BenchOptions& options) {
  Session::State& state = session.state();
  return reporting(state.model->name(), [&] {
    const Program& program = state.engine->program();
    state.refuse_to_replace_model(options.trace);
    std::vector<Data> given = state.interface.by_position(inputs);
    const bool is_made_up = make_up_inputs(program.plan, given);
    const auto run = [&](Observer* observer) {
      std::vector<Data> outputs(session.outputs().size());
      try {
        state.run(given, outputs, {}, observer);
      } catch (const Error& error) {
        if (!is_made_up) throw;
        throw Error(error.kind(), text("{} (with made-up inputs: give real ones, or their shapes)", error.what()));
      }
    };
    Report report = bench({program, given, state.threads, state.load_seconds}, run, options);
    if (!options.profile) return report;
    NamedData used;
    for (size_t i = 0; i < given.size(); ++i) used[state.interface.input(i).name] = given[i];
    const std::string origin = !is_made_up ? "" : inputs.empty() ? " (made up)" : " (some made up)";
    return with_page(std::move(report), "bench", state.caption(inputs_text(used) + origin));
  });
}

}  // namespace fractile
