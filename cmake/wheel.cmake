# What a wheel holds beside the Python files. portable_wheel.sh makes one that needs no library of the system that built it.
set_target_properties(fractile_cli PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/native")
# Otherwise its copies of the standard library's templates could be bound to those of another libstdc++.
file(CONFIGURE OUTPUT generated/core.map CONTENT "{ global: PyInit__core; local: *; };\n")
target_link_options(_core PRIVATE -Wl,--version-script=${PROJECT_BINARY_DIR}/generated/core.map)

# The wheel must stay under 12 MB, and holds the engine twice, so code that only translates or reports is made small.
list(TRANSFORM frontends_sources PREPEND src/frontends/ OUTPUT_VARIABLE cold_sources)
list(FILTER cold_sources INCLUDE REGEX /mindir/primitives/)
set_source_files_properties(${cold_sources} src/api/loading/stored_options.cpp src/tools/compare/compare_report.cpp
                            src/tools/explain/explain.cpp src/tools/tune/report.cpp
                            PROPERTIES COMPILE_OPTIONS -Os SKIP_PRECOMPILE_HEADERS ON)
target_compile_options(fractile_cli PRIVATE -Os)

# A wheel cannot hold symbolic links, so libonnxruntime.so.1 is an empty library that loads libonnxruntime.so.
set_property(TARGET fractile PROPERTY VERSION)
file(CONFIGURE OUTPUT generated/empty.c CONTENT "\n")
add_library(onnxruntime_1 SHARED ${PROJECT_BINARY_DIR}/generated/empty.c)
target_link_libraries(onnxruntime_1 PRIVATE onnxruntime)
target_link_options(onnxruntime_1 PRIVATE ${FRACTILE_ORT_VERSIONS} -Wl,--no-as-needed)
set_target_properties(onnxruntime_1 PROPERTIES OUTPUT_NAME onnxruntime SUFFIX .so.1 INSTALL_RPATH "$ORIGIN")

install(TARGETS _core LIBRARY DESTINATION fractile)
install(TARGETS fractile LIBRARY DESTINATION fractile/native NAMELINK_SKIP)
install(TARGETS fractile_cli RUNTIME DESTINATION fractile/native)
install(TARGETS onnxruntime onnxruntime_1 LIBRARY DESTINATION fractile/onnxruntime/capi)
install(DIRECTORY include/fractile DESTINATION fractile/include)
if(FRACTILE_LICENSES)
  install(DIRECTORY ${FRACTILE_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/libraries)
endif()
