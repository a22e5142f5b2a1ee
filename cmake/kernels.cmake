# Results depend on the instruction set alone: a multiply and an add fuse only where the source says MulAdd.
target_compile_options(fractile_kernels PRIVATE -ffp-contract=off)
if(FRACTILE_FUZZ)
  # Tracing the kernels' inner loops would slow every run, and guide the search nowhere.
  target_compile_options(fractile_kernels PRIVATE -fno-sanitize=fuzzer-no-link)
  # With a sanitizer's checks in each turn, unrolled loops take minutes to compile.
  target_compile_definitions(fractile_kernels PRIVATE FRACTILE_ROLLED_LOOPS)
endif()

# The baseline is fixed at vectors of four floats (SSSE3 or NEON), whatever -march the rest is built with, and Highway
# compiles only the targets of kernels/cpu/isa.hpp.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(fractile_kernels PRIVATE -march=x86-64 -mssse3)
else()
  # Highway gives its NEON functions this extension, and GCC will not inline them into implicit constructors without it.
  target_compile_options(fractile_kernels PRIVATE -march=armv8-a+crypto)
endif()
target_compile_definitions(fractile_kernels PRIVATE "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_BASELINE_TARGETS))")

# The compiler vectorises the plain loops of these files, but not a choice between floats while it must keep their flags.
set_property(SOURCE src/kernels/copy/cast.cpp src/kernels/image/grid.cpp src/kernels/image/resize.cpp
                    src/kernels/typed/loops.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math)
# Its conditions are joined with & and |, since && and || would branch.
set_property(SOURCE src/kernels/typed/loops.cpp APPEND PROPERTY COMPILE_OPTIONS
             $<$<CXX_COMPILER_ID:Clang>:-Wno-bitwise-instead-of-logical>)
