#include "tools/compare/mindspore_names.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <tuple>

#include "base/spelling.hpp"

namespace fractile {
namespace {

// Of two sketches. Unrelated tensors are about 1 apart.
constexpr double kLargestDistance = 0.3;

// "Default/block-Block/Conv2D-op3", with any of the separators that MindSpore's file names have.
struct NodeName {
  std::vector<std::string> words;  // Without the number.
  std::string number;

  explicit NodeName(std::string_view node) : words(1) {
    for (const char c : as_text(node)) {
      if (std::string_view("/\\.-_ ").find(c) == std::string_view::npos)
        words.back() += c;
      else if (!words.back().empty())
        words.emplace_back();
    }
    const std::string& last = words.back();
    if (words.size() == 1 || !last.starts_with("op") || last.find_first_not_of("0123456789", 2) != std::string::npos)
      return;
    number = last;
    words.pop_back();
  }

  // A part of what a primitive was expanded into is called "Expand/_Primitive/Part-op0".
  bool is_part() const { return words.size() > 2 && words[0] == "Expand"; }
  bool has_scope() const { return words.size() > 2 && !is_part(); }
  const std::string& type() const { return is_part() ? words[1] : words.back(); }
};

// One result of one of the model's nodes. If fusion has hidden it, it has no name.
struct Sought {
  NodeName node;
  size_t slot;
  std::string name;
  std::optional<Shape> shape;  // Unless it is in a device format, and nothing tells its plain shape.
  int64_t size = 0;
  Sketch sketch;
  bool is_found = false;
};

// One result of one of the dump's nodes, with each time that it was made.
struct Dumped {
  NodeName node;
  std::vector<DumpedTensor*> times;
  bool is_taken = false;

  // A tensor in a device format is read at the shape that is sought.
  std::optional<double> distance_to(const Sought& sought) {
    const DumpedTensor& first = *times[0];
    const std::optional<Shape> shape = first.is_plain() ? std::nullopt : sought.shape;
    auto found = std::ranges::find(readings, shape, &Reading::shape);
    if (found == readings.end()) {
      found = readings.insert(found, {shape});
      try {
        const Tensor tensor = first.load(shape);
        *found = {shape, tensor.size(), Sketch(view_of(tensor))};
      } catch (const Error&) {
        if (!shape) throw;  // Otherwise its format holds no tensor of that rank, so it is another node's.
      }
    }
    return found->size == sought.size ? std::optional(found->sketch.distance_to(sought.sketch)) : std::nullopt;
  }

  struct Reading {
    std::optional<Shape> shape;
    int64_t size = -1;
    Sketch sketch;
  };
  std::vector<Reading> readings;
};

class Matcher {
 public:
  Matcher(DumpContents& dump, std::vector<Sought> sought) : sought_(std::move(sought)) {
    std::map<std::pair<std::string, size_t>, size_t> positions;
    for (DumpedTensor& tensor : dump.tensors) {
      const auto [found, is_new] = positions.try_emplace({tensor.node, tensor.slot}, dumped_.size());
      if (is_new) dumped_.push_back({NodeName(tensor.node)});
      dumped_[found->second].times.push_back(&tensor);
    }
    // A MindIR file that MindSpore has loaded runs without its scopes.
    const auto has_scope = [](const auto& result) {
      return result.node.has_scope() && result.node.words[0] == "Default";
    };
    ignores_scopes_ = std::ranges::any_of(sought_, has_scope) != std::ranges::any_of(dumped_, has_scope);
    for (Sought& each : sought_) groups_[key_of(each.node, each.slot)].sought.push_back(&each);
    for (Dumped& each : dumped_) {
      groups_[key_of(each.node, each.times[0]->slot)].dumped.push_back(&each);
      if (each.node.is_part()) parts_[each.node.type()].push_back(&each);
    }
  }

  void run() {
    match_by_values();
    for (auto& [key, group] : groups_) match_the_rest(group);
  }

 private:
  struct Group {
    std::vector<Sought*> sought;
    std::vector<Dumped*> dumped;
  };

  std::string key_of(const NodeName& node, size_t slot) const {
    return text("{}:{}", ignores_scopes_ && !node.is_part() ? node.type() : join(node.words, "/"), slot);
  }

  static void match(Sought& sought, Dumped& dumped) {
    sought.is_found = dumped.is_taken = true;
    for (DumpedTensor* tensor : dumped.times) tensor->name = sought.name;
  }

  // The nearest pairs go first, so a tensor that is off cannot take the place of one that is right.
  void match_by_values() {
    std::vector<std::tuple<double, Sought*, Dumped*>> pairs;
    for (Sought& sought : sought_) {
      if (sought.name.empty()) continue;
      for (const auto* candidates : {&groups_[key_of(sought.node, sought.slot)].dumped, &parts_[sought.node.type()]}) {
        for (Dumped* dumped : *candidates) {
          const std::optional<double> distance = dumped->distance_to(sought);
          if (distance && *distance <= kLargestDistance) pairs.emplace_back(*distance, &sought, dumped);
        }
      }
    }
    std::ranges::sort(pairs);
    for (const auto& [distance, sought, dumped] : pairs) {
      if (!sought->is_found && !dumped->is_taken) match(*sought, *dumped);
    }
  }

  // These are far off, unless one side lacks them. They are paired only if no other node could be meant: the two sides
  // have equally many left, or the dump is of some nodes only and fusion hides none.
  static void match_the_rest(Group& group) {
    std::erase_if(group.sought, [](const Sought* sought) { return sought->is_found; });
    std::erase_if(group.dumped, [](const Dumped* dumped) { return dumped->is_taken; });
    const bool is_complete = group.sought.size() == group.dumped.size();
    const bool is_hidden = std::ranges::any_of(group.sought, [](const Sought* sought) { return sought->name.empty(); });
    if (!is_complete && (is_hidden || group.dumped.size() > group.sought.size())) return;
    std::map<std::string, Sought*> by_number;
    for (Sought* sought : group.sought) by_number.emplace(sought->node.number, sought);
    const auto has_namesake = [&](const Dumped* dumped) { return by_number.contains(dumped->node.number); };
    const bool keeps_numbers = std::ranges::all_of(group.dumped, has_namesake);
    for (size_t i = 0; i < group.dumped.size() && (keeps_numbers || is_complete); ++i)
      match(keeps_numbers ? *by_number[group.dumped[i]->node.number] : *group.sought[i], *group.dumped[i]);
  }

  std::vector<Sought> sought_;
  std::vector<Dumped> dumped_;
  bool ignores_scopes_ = false;
  std::map<std::string, Group> groups_;
  std::map<std::string, std::vector<Dumped*>> parts_;  // By the type of the primitive that they come from.
};

// The tensors of a MindIR model are called NODE or NODE:SLOT. That still holds where fusion has given them another
// maker.
std::pair<std::string, size_t> maker_of(const std::string& tensor, const std::string& node, size_t slot) {
  const size_t colon = std::min(tensor.rfind(':'), tensor.size());
  if (NodeName(tensor.substr(0, colon)).number.empty()) return {node, slot};
  slot = 0;
  if (colon < tensor.size()) std::from_chars(tensor.data() + colon + 1, tensor.data() + tensor.size(), slot);
  return {tensor.substr(0, colon), slot};
}

}  // namespace

void name_after(DumpContents& dump, const ModelSurvey& model) {
  std::map<std::string, size_t> results;
  std::map<std::string, std::vector<Sought>> by_maker;
  std::vector<std::string> order;
  for (const Surveyed& tensor : model.tensors) {
    if (tensor.is_input()) continue;
    const std::string& last = tensor.origins.empty() ? tensor.node : tensor.origins.back();
    const auto [node, slot] = maker_of(tensor.name, last, results[last]++);
    by_maker[node].push_back({NodeName(node), slot, tensor.name, tensor.shape, tensor.shape.product(), tensor.sketch});
    order.insert(order.end(), tensor.origins.begin(), tensor.origins.end());
    order.push_back(node);
  }
  std::vector<Sought> sought;
  std::set<std::string> seen;
  for (const std::string& node : order) {
    if (!seen.insert(node).second) continue;
    if (!by_maker.contains(node)) sought.push_back({NodeName(node), 0});
    std::ranges::move(by_maker[node], std::back_inserter(sought));
  }
  Matcher(dump, std::move(sought)).run();
}

void name_alike(DumpContents& dump, DumpContents& reference) {
  if (!dump.is_mindspore && !reference.is_mindspore) return;
  DumpContents& leader = dump.is_mindspore ? reference : dump;
  std::vector<Sought> sought;
  std::set<std::string> seen;
  for (DumpedTensor& dumped : leader.tensors) {
    if (leader.is_mindspore) dumped.name = text("{}:{}", dumped.node, dumped.slot);
    if (!seen.insert(dumped.name).second) continue;
    const auto [node, slot] = maker_of(dumped.name, dumped.node, dumped.slot);
    const Tensor tensor = dumped.load(std::nullopt);
    const auto shape = dumped.shape || dumped.is_plain() ? std::optional<Shape>(tensor.shape()) : std::nullopt;
    sought.push_back({NodeName(node), slot, dumped.name, shape, tensor.size(), Sketch(view_of(tensor))});
  }
  Matcher(dump.is_mindspore ? dump : reference, std::move(sought)).run();
}

}  // namespace fractile
