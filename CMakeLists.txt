cmake_minimum_required(VERSION 3.25)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(einloom VERSION ${version} DESCRIPTION "A deep-learning compiler for index expressions" LANGUAGES C)

option(EINLOOM_PYTHON "Build the Python package" ON)
option(EINLOOM_TESTS "Build the C tests" ON)
option(EINLOOM_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(EINLOOM_FUZZ "Build the fuzzer, which needs clang" OFF)
option(EINLOOM_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${EINLOOM_WERROR})

# Asserts stay on: a compiler that stops is better than one that miscompiles. Without contraction, the interpreter
# and constant folding round alike on every machine.
add_compile_options(-Wall -Wextra -UNDEBUG -ffp-contract=off)
if(EINLOOM_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()

if(EINLOOM_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(DEPENDENCIES REQUIRED IMPORTED_TARGET isl jansson libprotobuf-c libxxhash sqlite3)
find_library(ZYDIS_LIBRARY Zydis REQUIRED)

file(GLOB_RECURSE embedded_files CONFIGURE_DEPENDS library/* src/*/prelude/* src/codegen/c/prelude/*)
list(SORT embedded_files)
file(CONFIGURE OUTPUT embedded.txt CONTENT "${embedded_files}")
add_custom_command(
    OUTPUT embedded_files.c
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DLIST=embedded.txt -DOUTPUT=embedded_files.c
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${embedded_files} ${PROJECT_BINARY_DIR}/embedded.txt cmake/embed.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
list(REMOVE_ITEM library_sources ${command_sources})

# Whatever can change a plan. Cached images serve only the build that made them.
file(GLOB_RECURSE build_files CONFIGURE_DEPENDS include/*.h library/* src/*.c src/*.h)
list(SORT build_files)
file(CONFIGURE OUTPUT build_files.txt CONTENT "${build_files}")
add_custom_command(
    OUTPUT build_id.c
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DLIST=build_files.txt -DOUTPUT=build_id.c
            -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
    DEPENDS ${build_files} ${PROJECT_BINARY_DIR}/build_files.txt cmake/build_id.cmake)

# The command and the tests link this, and so may use internal functions. The shared library exports only include/.
add_library(einloom_core STATIC ${library_sources} embedded_files.c build_id.c)
target_include_directories(einloom_core PUBLIC include src)
target_compile_definitions(einloom_core PUBLIC _GNU_SOURCE EINLOOM_VERSION="${PROJECT_VERSION}")
target_link_libraries(einloom_core PUBLIC PkgConfig::DEPENDENCIES ${ZYDIS_LIBRARY} Threads::Threads m ${CMAKE_DL_LIBS})
include(cmake/onnx.cmake)

# The adapters that come with Einloom lie beside the shared library, where it and the command look for them.
if(SKBUILD)
    set(adapter_destination einloom/lib/einloom-adapters)
    set(libraries_from_command ../lib)
    set(command_from_libraries ../bin)
else()
    set(adapter_destination ${CMAKE_INSTALL_LIBDIR}/einloom-adapters)
    file(RELATIVE_PATH libraries_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    file(RELATIVE_PATH command_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
endif()
set_source_files_properties(src/device/adapter.c PROPERTIES
    COMPILE_DEFINITIONS EINLOOM_LIBRARIES_FROM_COMMAND="${libraries_from_command}")
set_source_files_properties(src/base/os/installation.c PROPERTIES
    COMPILE_DEFINITIONS EINLOOM_COMMAND_FROM_LIBRARIES="${command_from_libraries}")

add_library(einloom SHARED $<TARGET_OBJECTS:einloom_core>)
target_include_directories(einloom PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(einloom PRIVATE einloom_core)

add_executable(einloom_command ${command_sources})
target_link_libraries(einloom_command PRIVATE einloom_core)
set_target_properties(einloom_command PROPERTIES OUTPUT_NAME einloom)

add_subdirectory(adapters)
if(EINLOOM_PYTHON)
    include(cmake/python.cmake)
endif()
if(SKBUILD)
    include(cmake/wheel.cmake)
else()
    include(cmake/install.cmake)
endif()

if(EINLOOM_TESTS)
    enable_testing()
    pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
    set(test_environment EINLOOM_VERIFY=1 EINLOOM_CACHE=${PROJECT_BINARY_DIR}/cache
                         EINLOOM_ADAPTERS=${PROJECT_BINARY_DIR}/einloom-adapters)
    file(GLOB test_sources CONFIGURE_DEPENDS tests/*/test_*.c)
    foreach(source IN LISTS test_sources)
        cmake_path(GET source STEM name)
        add_executable(${name} ${source})
        target_link_libraries(${name} PRIVATE einloom_core PkgConfig::CMOCKA)
        set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
        add_test(NAME ${name} COMMAND ${name})
        set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_environment}")
    endforeach()
endif()

if(EINLOOM_FUZZ)
    add_executable(fuzzer tests/fuzz/fuzzer.c src/cli/inputs.c src/cli/session.c)
    target_link_libraries(fuzzer PRIVATE einloom_core)
    target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap)
endif()
