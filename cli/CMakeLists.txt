find_package(CLI11 REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)  # Debian's CMake package for it also needs its command-line tools.
set(sources
    arguments.cpp
    commands.cpp
    compare.cpp
    convert.cpp
    inputs.cpp
    main.cpp
    precision_commands.cpp
)
add_executable(fractile_cli ${sources})
target_link_libraries(fractile_cli PRIVATE fractile CLI11::CLI11 nlohmann_json::nlohmann_json ${ZIP_LIBRARY})
set_target_properties(fractile_cli PROPERTIES OUTPUT_NAME fractile RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(product fractile_cli)
