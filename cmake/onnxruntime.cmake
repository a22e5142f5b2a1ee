# The drop-in libonnxruntime. It holds a copy of Fractile, so it works wherever it is copied or linked to, and it lies in
# a folder of its own, so no program finds it in place of the real one unasked.
list(TRANSFORM onnxruntime_sources PREPEND src/api/onnxruntime/ OUTPUT_VARIABLE sources)
add_library(fractile_ort OBJECT ${sources})
target_link_libraries(fractile_ort PUBLIC fractile_api)
target_precompile_headers(fractile_ort REUSE_FROM fractile_ir)

# A client asks for the symbol version of the release that it was linked to, such as VERS_1.28.2, and does not load
# unless the library defines it. The functions themselves have no version, so they satisfy any.
set(versions "VERS_1 { local: _Z*; };\n")
foreach(minor RANGE 99)
  foreach(patch RANGE 9)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT generated/onnxruntime.map CONTENT "${versions}")
set(FRACTILE_ORT_VERSIONS -Wl,--version-script=${PROJECT_BINARY_DIR}/generated/onnxruntime.map)

add_library(onnxruntime SHARED)
target_link_libraries(onnxruntime PRIVATE fractile_ort)
# Its threads outlive a dlclose, which the Go and Rust clients call.
target_link_options(onnxruntime PRIVATE ${FRACTILE_ORT_VERSIONS} -Wl,--exclude-libs,ALL -Wl,-z,nodelete)
set_target_properties(onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib/fractile)
add_dependencies(product onnxruntime)
