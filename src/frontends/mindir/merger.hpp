#pragma once

#include "frontends/mindir/importer.hpp"

namespace fractile::mindir {

// Brings operands out of the sub-graphs of an If or a Loop. merge() adds the outputs that an operand needs to the
// sub-graphs, and once their node exists, resolve() completes what merge() gave.
class Importer::Merger {
 public:
  // An operand in each sub-graph, or null where the path through it does not give one.
  using Parts = std::vector<const Operand*>;

  Merger(Importer& importer, std::vector<Region*> regions, const Memory::Mark& mark, std::string_view name)
      : importer_(importer), regions_(std::move(regions)), mark_(mark), name_(name) {}

  Operand merge(const Parts& parts);
  // Gives the position of the new output.
  size_t add_output(const Parts& parts);
  // `outputs` are the node's results, at the positions of the sub-graphs' outputs.
  Operand resolve(const Operand& merged, const Values& outputs);
  // A tuple as one value of `region`. An empty one takes its type from `like`.
  Operand packed(Region& region, const Operand& tuple, const Operand& like);

 private:
  // A value that leaves the sub-graphs.
  struct Leaf {
    std::optional<size_t> output;  // None if the graph outside already has it.
    std::vector<size_t> buffers;   // What it is on each path.
    bool keeps_buffer = false;
  };

  Operand merge_value(const Parts& parts, const Operand& first);
  Operand merge_packed(const Parts& parts);

  Importer& importer_;
  std::vector<Region*> regions_;
  Memory::Mark mark_;
  std::string_view name_;
  std::vector<Leaf> leaves_;
};

}  // namespace fractile::mindir
