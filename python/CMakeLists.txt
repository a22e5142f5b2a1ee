find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  message(STATUS "Python with nanobind was not found: the Python package is not built")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/fractile)
set(sources
    bindings/formats.cpp
    bindings/generator.cpp
    bindings/gil.cpp
    bindings/gpu.cpp
    bindings/module.cpp
    bindings/session.cpp
    bindings/tensor.cpp
    bindings/tools.cpp
    bindings/tune.cpp
)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN fractile ${sources})
target_link_libraries(_core PRIVATE fractile)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(product _core)

# The build tree's package links to the sources, so that an edit needs no build.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fractile fractile/*.py fractile/*.pyi fractile/py.typed)
foreach(module ${modules})
  get_filename_component(folder ${package}/${module} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fractile/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/fractile/libonnxruntime.so ${package}/onnxruntime/capi/libonnxruntime.so SYMBOLIC)
