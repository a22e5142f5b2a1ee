#pragma once

#include "device/provider.hpp"

namespace fractile {

// The storage that comes just before `to` on the way from `from`: `from` itself if one step will do. Data crosses
// between the host and an accelerator in the host's dtype and the accelerator's transfer_layout().
Storage step_before(const Storage& from, const Storage& to);

// A Copy, Cast or TransData that is one such step.
Signature conversion_signature(const Fact& fact, const Storage& from, const Storage& to, Overflow overflow);

// Of all the steps, at the value's typical shape.
double conversion_cost_ns(const Fact& fact, const Storage& from, const Storage& to);

}  // namespace fractile
