#pragma once

#include "compile/plan_file/plan_file.hpp"
#include "compile/programs.hpp"

namespace fractile {

// Replaces those of a plan's weights that the session reads only narrowed by their codes. The programs are the
// session's.
void narrow_weights(PlanFile& plan, FrontEnd front_end, const Configuration& configuration, const Program& main,
                    const Program* general);

}  // namespace fractile
