# The wheel: the extension, the command in bin/, and in lib/ every library that they need but the C library's own.
# An old-style RPATH also serves the libraries' own dependencies.
set_target_properties(einloom_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(einloom PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(einloom_command PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
foreach(target einloom einloom_command)
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS einloom_python DESTINATION einloom)
install(TARGETS einloom DESTINATION einloom/lib)
install(TARGETS einloom_command DESTINATION einloom/bin)
install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES
        LIBRARIES $<TARGET_FILE:einloom>
        RESOLVED_DEPENDENCIES_VAR needed
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s)[.]so")
    foreach(path IN LISTS needed)
        cmake_path(GET path FILENAME name)
        file(COPY_FILE ${path} ${CMAKE_INSTALL_PREFIX}/einloom/lib/${name})
    endforeach()
]])
