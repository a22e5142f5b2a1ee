#pragma once

// What only the operating system can say about the processor.
namespace fractile {

// Asks that every thread of this process may use AMX's tile registers. The system refuses if it is too old, or if a
// thread's signal stack is too small to hold them.
bool request_amx_tiles();

// All are false on other processors.
struct ArmExtensions {
  bool dotprod = false;
  bool i8mm = false;
  bool bf16 = false;
};
ArmExtensions arm_extensions();

}  // namespace fractile
