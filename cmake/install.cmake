# A tree that can be moved: all its paths are relative. A wheel takes the components `runtime` and `headers`.
include(CMakePackageConfigHelpers)

get_property(plugins GLOBAL PROPERTY TW_PLUGINS)
list(TRANSFORM plugins PREPEND tw_plugin_)
add_custom_target(runtime)
add_dependencies(runtime tilewright ${plugins})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tw PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

if(SKBUILD)
  add_dependencies(runtime tw)
  install(TARGETS tw COMPONENT runtime)
  install(PROGRAMS src/cli/launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME tw COMPONENT runtime)
else()
  # A wheel cannot hold symbolic links. The number in the SONAME is the ABI's, which no release changes.
  set_target_properties(tilewright PROPERTIES SOVERSION 1 VERSION 1.${PROJECT_VERSION})
  install(TARGETS tw)
endif()
install(TARGETS tilewright EXPORT tilewright LIBRARY COMPONENT runtime)
install(TARGETS ${plugins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tilewright COMPONENT runtime)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT headers)
if(TW_NOTICES)
  install(DIRECTORY ${TW_NOTICES}/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party COMPONENT runtime)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewrightConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(tilewrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tilewrightConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilewright.pc.in tilewright.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilewright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_FILE_NAME tilewright-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
