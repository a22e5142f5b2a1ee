# The wheel holds the library, the command, and what they link to beyond the C and C++ runtimes.
foreach(target fractile fractile_cli _core)
  # Unlike a RUNPATH, an RPATH also serves the libraries' own dependencies.
  target_link_options(${target} PRIVATE -Wl,--disable-new-dtags)
endforeach()
set_target_properties(fractile fractile_cli PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/native")
# A wheel cannot hold symbolic links.
set_property(TARGET fractile PROPERTY VERSION)
install(TARGETS _core LIBRARY DESTINATION fractile)
install(TARGETS fractile LIBRARY DESTINATION fractile/native NAMELINK_SKIP)
install(TARGETS fractile_cli RUNTIME DESTINATION fractile/native)
install(DIRECTORY include/fractile DESTINATION fractile/include)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:fractile_cli> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so" "^libcu")
  list(FILTER libraries EXCLUDE REGEX "libfractile")
  foreach(library ${libraries})
    get_filename_component(soname ${library} NAME)
    file(REAL_PATH ${library} library)
    file(INSTALL ${library} DESTINATION ${CMAKE_INSTALL_PREFIX}/fractile/native RENAME ${soname} TYPE FILE)
  endforeach()
]])
