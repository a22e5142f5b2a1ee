# Linked first, this copy with a lower limit on tensors takes the place of the library's.
add_library(fuzz_support OBJECT support.cpp ${PROJECT_SOURCE_DIR}/src/base/shape.cpp)
target_compile_definitions(fuzz_support PRIVATE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
target_link_libraries(fuzz_support PUBLIC fractile_api)

foreach(name mindir npy onnx plan run)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()

add_library(fuzz_mutator OBJECT mutator.cpp)
target_compile_options(fuzz_mutator PRIVATE -fno-sanitize=all)
target_link_libraries(fuzz_mutator PRIVATE fractile_base)
foreach(name mindir onnx run)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_mutator)
endforeach()
