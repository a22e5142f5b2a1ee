#pragma once

#include "tools/compare/survey.hpp"

// Pairs the inputs and the outputs of two models, which may name and order them differently.
namespace fractile {

// The subject's name and the reference's.
using NamePairs = std::vector<std::pair<std::string, std::string>>;

// By name, then by one name holding the other, and then by order among those of a type and shape that fit.
NamePairs pair_inputs(const std::vector<ValueInfo>& subject, const std::vector<ValueInfo>& reference);

// What a model gave, in its own order.
struct Outputs {
  const std::vector<ValueInfo>& order;
  const NamedData& values;
  const ModelSurvey& survey;
};

// By name, and then by values.
NamePairs pair_outputs(const Outputs& subject, const Outputs& reference);
// That of the worst pair. Types may differ, and so may axes of one element.
double output_error(const Outputs& subject, const Outputs& reference, const NamePairs& pairs);

// Says which were paired under different names, and which have no partner. `kind` is "input" or "output".
std::vector<std::string> pairing_notes(std::string_view kind, const std::vector<ValueInfo>& subject,
                                       const std::vector<ValueInfo>& reference, const NamePairs& pairs);

}  // namespace fractile
