find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

# One test program for each folder, linked against the layer of the same name.
function(fractile_tests layer)
  list(TRANSFORM ARGN PREPEND ${layer}/)
  add_executable(test_${layer} ${ARGN})
  target_compile_options(test_${layer} PRIVATE -O0)  # Optimising the tests would take longer than running them.
  target_include_directories(test_${layer} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(test_${layer} PRIVATE fractile_${layer} GTest::gtest_main ${RAPIDCHECK_LIBRARY})
  if(layer STREQUAL base)
    target_precompile_headers(test_base PRIVATE ${FRACTILE_COMMON_HEADERS} <random> <gtest/gtest.h>)
  else()
    target_precompile_headers(test_${layer} REUSE_FROM test_base)
  endif()
  add_test(NAME ${layer} COMMAND test_${layer})
endfunction()

fractile_tests(base
    cgroup_test.cpp
    convert_test.cpp
    file_test.cpp
    layout_test.cpp
    npy_test.cpp
    threads_test.cpp
)
fractile_tests(kernels
    attention_test.cpp
    cached_attention_test.cpp
    cast_test.cpp
    codes_test.cpp
    conv_test.cpp
    elementwise_test.cpp
    gemm_test.cpp
    image_test.cpp
    lines_test.cpp
    low_precision_test.cpp
    micro_kernel_test.cpp
    strided_copy_test.cpp
    trans_data_test.cpp
)
fractile_tests(ops
    symbolic_shapes_test.cpp
)
fractile_tests(device
    device_tensor_test.cpp
    memory_pool_test.cpp
    stream_test.cpp
)
fractile_tests(passes
    attention_test.cpp
    functions_test.cpp
    harness.cpp
    layers_test.cpp
    pattern_test.cpp
    random_test.cpp
    simplify_test.cpp
    verify_test.cpp
)
fractile_tests(backends
    cuda_test.cpp
    experts_test.cpp
    linear_attention_test.cpp
    guarded_buffer.cpp
    harness.cpp
    harness_test.cpp
    movement_test.cpp
    low_precision_test.cpp
    problem.cpp
    product_test.cpp
    quantized_test.cpp
    typed_test.cpp
    vector_test.cpp
)
fractile_tests(compile
    packing_budget_test.cpp
    plan_file_test.cpp
    select_test.cpp
)
fractile_tests(runtime
    arena_test.cpp
    recycler_test.cpp
)
fractile_tests(api
    caches_test.cpp
    device_kernel_test.cpp
    error_feedback_test.cpp
    onnxruntime_test.cpp
    streams_test.cpp
)

# These take their devices and their targets from the back ends.
target_link_libraries(test_device PRIVATE fractile_backends)
target_link_libraries(test_passes PRIVATE fractile_backends)
target_link_libraries(test_api PRIVATE fractile_ort)

add_library(graph_text STATIC graph_text.cpp)
target_link_libraries(graph_text PUBLIC fractile_ir)
foreach(layer passes backends api)
  target_link_libraries(test_${layer} PRIVATE graph_text)
endforeach()

# The Python tests run it. It replaces malloc, as sanitizers do.
if(NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  add_executable(count_allocations ../programs/count_allocations.cpp)
  target_link_libraries(count_allocations PRIVATE fractile)
endif()
