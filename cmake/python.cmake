# The Python package. In the build folder it is the extension beside links to the sources, so edits need no build.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

# DLPack's header comes from the Python environment: from conda-forge's dlpack, or from PyPI's apache-tvm-ffi.
execute_process(
    COMMAND ${Python_EXECUTABLE} -c [[
import importlib.util, sys
package = importlib.util.find_spec("tvm_ffi")
print(*(package.submodule_search_locations if package else []), sys.prefix, sep=";", end="")]]
    OUTPUT_VARIABLE dlpack_roots COMMAND_ERROR_IS_FATAL ANY)
function(has_exchange_api result folder)
    file(STRINGS ${folder}/dlpack/dlpack.h lines REGEX "DLPackExchangeAPI")
    if(NOT lines)
        set(${result} FALSE PARENT_SCOPE)
    endif()
endfunction()
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ${dlpack_roots} PATH_SUFFIXES include VALIDATOR has_exchange_api)
if(NOT DLPACK_INCLUDE_DIR)
    message(FATAL_ERROR "The Python package needs the header of DLPack 1.2 or later. "
                        "Run `${Python_EXECUTABLE} -m pip install apache-tvm-ffi`, or pass -DEINLOOM_PYTHON=OFF.")
endif()

set(package ${PROJECT_BINARY_DIR}/python/einloom)
file(GLOB extension_sources CONFIGURE_DEPENDS python/native/*.c)
Python_add_library(einloom_python MODULE ${extension_sources})
target_compile_definitions(einloom_python PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(einloom_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS} ${DLPACK_INCLUDE_DIR})
target_link_libraries(einloom_python PRIVATE einloom)
set_target_properties(einloom_python PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB stale LIST_DIRECTORIES true ${package}/*)
foreach(path IN LISTS stale)
    if(IS_SYMLINK ${path})
        file(REMOVE ${path})
    endif()
endforeach()
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/einloom ${package}/bin/einloom SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${PROJECT_SOURCE_DIR}/python/einloom python/einloom/*)
list(REMOVE_ITEM modules __pycache__)
foreach(name IN LISTS modules)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/einloom/${name} ${package}/${name} SYMBOLIC)
endforeach()

# torch.compile finds its backends in the metadata of installed packages, so the build folder has some too.
set(metadata ${PROJECT_BINARY_DIR}/python/einloom-${PROJECT_VERSION}.dist-info)
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^einloom = .*:backend")
string(REPLACE "\"" "" backend "${backend}")
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: einloom\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${backend}\n")
