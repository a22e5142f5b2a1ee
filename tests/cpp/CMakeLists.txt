find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

# One test program per folder, linked against the layer of the same name.
foreach(layer ${FRACTILE_LAYERS})
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_executable(test_${layer} ${sources})
    target_compile_options(test_${layer} PRIVATE -O0)
    target_include_directories(test_${layer} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(test_${layer} PRIVATE fractile_${layer} GTest::gtest_main ${RAPIDCHECK_LIBRARY})
    add_test(NAME ${layer} COMMAND test_${layer})
  endif()
endforeach()

# The Python tests run it. It replaces malloc, as sanitizers do.
if(NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  add_executable(count_allocations ../programs/count_allocations.cpp)
  target_link_libraries(count_allocations PRIVATE fractile)
endif()
