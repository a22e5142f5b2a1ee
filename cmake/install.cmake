include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(fractile_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS fractile EXPORT fractile INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS fractile_cli)
install(DIRECTORY include/fractile TYPE INCLUDE)

install(TARGETS onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/fractile)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/fractile)
file(CREATE_LINK libonnxruntime.so ${PROJECT_BINARY_DIR}/lib/fractile/libonnxruntime.so.1 SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/lib/fractile/libonnxruntime.so.1 DESTINATION ${CMAKE_INSTALL_LIBDIR}/fractile)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fractile)
install(EXPORT fractile NAMESPACE fractile:: FILE fractile-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(fractile-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fractile-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/fractile.pc.in fractile.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fractile.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
