#pragma once

#include <string>

namespace fractile {

// The hash that the linker took of this library, in hexadecimal. Any change to a kernel's packing changes it.
std::string build_id();

}  // namespace fractile
