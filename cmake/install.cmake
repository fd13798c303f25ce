# Installs the library, its header and the command, with files for pkg-config and find_package. All can be moved.
include(CMakePackageConfigHelpers)

set_target_properties(einloom PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS einloom EXPORT einloom INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS einloom_command)
install(DIRECTORY include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/einloom)
install(EXPORT einloom NAMESPACE einloom:: FILE einloom-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(einloom-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/einloom-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH include_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/einloom.pc.in einloom.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/einloom.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
