# The reader of ONNX files is generated from ONNX's own schema, which comes with the `onnx` Python package.
find_program(PROTOC_C protoc-c REQUIRED)
if(NOT ONNX_SCHEMA)
    find_package(Python COMPONENTS Interpreter)
    execute_process(
        COMMAND ${Python_EXECUTABLE} -c [[
import importlib.util
package = importlib.util.find_spec("onnx")
print(*(package.submodule_search_locations if package else []), sep=";", end="")]]
        OUTPUT_VARIABLE onnx_roots)
    find_file(ONNX_SCHEMA onnx.proto HINTS ${onnx_roots} NO_DEFAULT_PATH)
endif()
if(NOT ONNX_SCHEMA)
    message(FATAL_ERROR "ONNX's schema is needed. Run `${Python_EXECUTABLE} -m pip install onnx`, "
                        "or pass -DONNX_SCHEMA=/path/to/onnx.proto.")
endif()

cmake_path(GET ONNX_SCHEMA PARENT_PATH schema_folder)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
    OUTPUT ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h
    COMMAND ${PROTOC_C} --c_out=${generated} --proto_path=${schema_folder} ${ONNX_SCHEMA}
    DEPENDS ${ONNX_SCHEMA})
target_sources(einloom_core PRIVATE ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h)
target_include_directories(einloom_core SYSTEM PRIVATE ${generated})
