# Builds each folder here into NAME.so. On its own, it builds against an installed Einloom, as a vendor's adapter does:
#     cmake -S adapters -B build-adapters -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-adapters
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET einloom)
    project(einloom_adapters LANGUAGES C)
    find_package(einloom REQUIRED)
    include(GNUInstallDirs)
    set(CMAKE_C_STANDARD 11)
    set(CMAKE_C_VISIBILITY_PRESET hidden)
    set(adapter_destination ${CMAKE_INSTALL_LIBDIR}/einloom-adapters)
    set(library einloom::einloom)
else()
    set(library einloom)
endif()
find_package(Threads REQUIRED)

# Each .ein, .target and .prelude file becomes FILE.inc: its bytes and a 0, to initialise an array of char with.
function(add_adapter name)
    file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
    file(GLOB texts CONFIGURE_DEPENDS ${name}/*.ein ${name}/*.target ${name}/*.prelude)
    if(NOT sources)
        return()
    endif()
    foreach(path IN LISTS texts)
        cmake_path(GET path FILENAME file)
        file(READ ${path} bytes HEX)
        string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
        file(CONFIGURE OUTPUT ${name}/${file}.inc CONTENT "${bytes}0\n")
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    endforeach()
    add_library(adapter_${name} MODULE ${sources})
    target_compile_definitions(adapter_${name} PRIVATE _GNU_SOURCE)
    target_include_directories(adapter_${name} PRIVATE
        $<TARGET_PROPERTY:${library},INTERFACE_INCLUDE_DIRECTORIES> ${CMAKE_CURRENT_BINARY_DIR}/${name})
    target_link_libraries(adapter_${name} PRIVATE Threads::Threads m ${ARGN})
    set_target_properties(adapter_${name} PROPERTIES
        PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/einloom-adapters)
    install(TARGETS adapter_${name} DESTINATION ${adapter_destination})
endfunction()

add_adapter(simulator)

# It uses the system's oneDNN, so the wheel, which carries all that it needs, leaves it out.
find_library(DNNL_LIBRARY dnnl)
if(DNNL_LIBRARY AND NOT SKBUILD)
    add_adapter(onednn ${DNNL_LIBRARY})
endif()
