# The wheel: the extension, the command in bin/, the headers, and in lib/ the libraries that they need.
# An old-style RPATH also serves the libraries' own dependencies.
set_target_properties(einloom_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(einloom PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(einloom_command PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
foreach(target einloom einloom_command)
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

set(EINLOOM_CONDA_PREFIX "$ENV{CONDA_PREFIX}" CACHE PATH "A conda environment that the wheel's libraries may come from")

install(TARGETS einloom_python DESTINATION einloom)
install(TARGETS einloom DESTINATION einloom/lib)
install(TARGETS einloom_command DESTINATION einloom/bin)
install(DIRECTORY include DESTINATION einloom)
install(CODE "
    set(LIBRARY [[$<TARGET_FILE:einloom>]])
    set(PYTHON [[${Python_EXECUTABLE}]])
    set(CONDA_PREFIX [[${EINLOOM_CONDA_PREFIX}]])
    set(FOLDER \${CMAKE_INSTALL_PREFIX}/einloom/lib)
    set(NOTICES [[${SKBUILD_METADATA_DIR}/licenses]])")
install(SCRIPT cmake/bundle.cmake)
