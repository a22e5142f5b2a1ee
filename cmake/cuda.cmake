# The provider and its kernels are plain C++, which the tests run on the host. Only nvidia/ needs the toolkit.
set(sources
    attention.cpp
    chain.cpp
    gpu.cpp
    lines.cpp
    movement.cpp
    offering.cpp
    operands.cpp
    product.cpp
    provider.cpp
    resampling.cpp
    staged_call.cpp
    windows.cpp
)
list(TRANSFORM sources PREPEND src/backends/cuda/)
add_library(fractile_cuda_provider STATIC EXCLUDE_FROM_ALL ${sources})
target_link_libraries(fractile_cuda_provider PUBLIC fractile_backends)

# fractile_cuda_target defines cuda_target(). Nothing else depends on the option, so switching it compiles little.
if(NOT FRACTILE_CUDA)
  add_library(fractile_cuda_target STATIC src/backends/cuda/absent.cpp)
  target_link_libraries(fractile_cuda_target PUBLIC fractile_device)
  return()
endif()

# Machine code for Hopper, and PTX that the driver compiles for any other GPU from Ampere on.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 90-real 80-virtual)
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
find_package(CUDAToolkit 12.0 REQUIRED)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)

set(sources blas.cpp device.cpp dnn.cpp dnn_graph.cpp launch.cu runtime.cpp)
list(TRANSFORM sources PREPEND src/backends/cuda/nvidia/)
add_library(fractile_cuda_target STATIC ${sources})
# The C++ flags of this directory are not nvcc's.
set_target_properties(fractile_cuda_target PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden
                      COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
# fmt 9 turns constexpr off for nvcc, and then does not compile as C++20.
target_compile_definitions(fractile_cuda_target PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)
target_include_directories(fractile_cuda_target SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_link_libraries(fractile_cuda_target PUBLIC fractile_cuda_provider
                      PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
