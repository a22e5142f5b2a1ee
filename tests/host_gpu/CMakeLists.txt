add_library(host_gpu STATIC host_gpu.cpp libraries.cpp)
target_include_directories(host_gpu PUBLIC .)
target_link_libraries(host_gpu PUBLIC fractile_cuda_provider)
target_link_libraries(test_backends PRIVATE host_gpu fractile_cuda_target)

# The library again, from the same objects, with the host in the GPU's place. LD_LIBRARY_PATH selects it.
add_library(fractile_on_host_gpu SHARED target.cpp)
foreach(layer ${FRACTILE_LAYERS})
  target_sources(fractile_on_host_gpu PRIVATE $<TARGET_OBJECTS:fractile_${layer}>)
endforeach()
target_link_libraries(fractile_on_host_gpu PRIVATE host_gpu fractile_tools)
get_target_property(link_options fractile LINK_OPTIONS)
get_target_property(soversion fractile SOVERSION)
set_target_properties(fractile_on_host_gpu PROPERTIES OUTPUT_NAME fractile SOVERSION ${soversion} LINK_OPTIONS "${link_options}")
