#pragma once

#include <map>

#include "frontends/mindir/call.hpp"

// MindSpore's primitives, a family to a file. Each is a function that adds the operators which compute it.
namespace fractile::mindir {

struct Primitive {
  // What it has to do with the memory of its first input.
  enum class Effect {
    kNone,        // It reads the elements, as it does those of its other inputs.
    kPassesOn,    // It reads no element of any input, and it keeps monads among them.
    kLoads,       // It sees every write so far.
    kViews,       // Its results share that memory. It must work on any dtype, and only select elements.
    kUpdates,     // Its result, which has that input's type, is written there.
    kOverwrites,  // The same, and it reads only that input's type.
  };

  // A result is cast to the dtype that the file declares for it, and is refused if it has another shape.
  Operand (*lower)(const Call& call);
  Effect effect = Effect::kNone;
};

using Primitives = std::map<std::string_view, Primitive>;

const Primitives& primitives();

Primitives activation_primitives();
Primitives attention_primitives();
Primitives convolution_primitives();
Primitives detection_primitives();
Primitives elementwise_primitives();
Primitives fill_primitives();
Primitives in_place_primitives();
Primitives indexing_primitives();
Primitives layer_primitives();
Primitives pad_primitives();
Primitives pool_primitives();
Primitives reduction_primitives();
Primitives resampling_primitives();
Primitives scalar_primitives();
Primitives shape_primitives();
Primitives subscript_primitives();
Primitives tuple_primitives();

// What several families share.
Value* arithmetic(const Call& call, std::string_view op, const Values& operands);  // Also on bools.
Value* quotient(const Call& call, const Values& operands);                         // Of integers, it is a float.
Value* floored_quotient(const Call& call, const Values& operands);
Value* scaled_sum(const Call& call, std::string_view op);  // Input 0 plus or minus input 1 times input 2.
Value* as_float(const Call& call, Value* x);
// The bounds of a slice that leaves them out. They depend on the direction of its step, which has rank 1.
Value* open_start(const Call& call, Value* step);
Value* open_stop(const Call& call, Value* step);
// A tensor with the same contents, in memory of its own.
Operand copied(const Call& call);
// A result that only training reads.
Operand for_training();

template <OpName kOp>
Operand unary(const Call& call) {
  return call(kOp.text, {call[0].tensor()});
}

template <OpName kOp>
Operand of_floats(const Call& call) {
  return call(kOp.text, {as_float(call, call[0].tensor())});
}

}  // namespace fractile::mindir
