#pragma once

#include "tools/compare/survey.hpp"

// MindSpore's dumps name nodes and not tensors, and not quite as its files do. It numbers the nodes of one scope and
// type anew whenever it compiles, and it moves those that it expands into others out of their scope. So a node is
// looked for among those of its scope and type, and where there are several, the values tell which is which.
namespace fractile {

// Gives each tensor of MindSpore's dump the name of the model's tensor that it stands for, if there is one.
void name_after(DumpContents& dump, const ModelSurvey& model);

// The same for two dumps, if one or both are MindSpore's.
void name_alike(DumpContents& dump, DumpContents& reference);

}  // namespace fractile
