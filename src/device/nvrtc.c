/* Compiles CUDA source to one GPU's machine code. */
#include "device/cuda_api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define X(name, parameters) static int(*name) parameters;
NVRTC_FUNCTIONS(X)
#undef X

bool nvrtc_open(EinloomDeviceError *error) {
#define X(name, parameters) {#name, &name},
    static const Import imports[] = {NVRTC_FUNCTIONS(X)};
#undef X
    return import_functions(
        (const char *[]){"libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so", NULL}, imports, COUNT_OF(imports),
        "install the CUDA toolkit or nvidia-cuda-nvrtc, and put its lib folder in LD_LIBRARY_PATH", error);
}

bool nvrtc_identify(int architecture, EinloomDeviceBytes *identity, EinloomDeviceError *error) {
    int numbers[3] = {architecture};
    nvrtcVersion(&numbers[1], &numbers[2]);
    return give_bytes(identity, numbers, sizeof numbers, error);
}

static bool report_log(void *program, int code, EinloomDeviceError *error) {
    size_t length = 0;
    nvrtcGetProgramLogSize(program, &length);
    char *log = calloc(1, length + 1);
    if (log)
        nvrtcGetProgramLog(program, log);
    device_failure(error, "NVRTC cannot compile the kernels, with error %d:\n%s", code, log ? log : "");
    free(log);
    return false;
}

static bool take_binary(void *program, EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    nvrtcGetCUBINSize(program, &binary->length);
    return ((binary->bytes = malloc(binary->length)) && nvrtcGetCUBIN(program, binary->bytes) == 0) ||
           device_failure(error, "out of memory");
}

bool nvrtc_compile(int architecture, const char *source, const char *const *flags, int flag_count,
                   EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    char choice[40];
    (void)snprintf(choice, sizeof choice, "--gpu-architecture=sm_%d", architecture);
    const char **options = malloc(sizeof *options * (size_t)(flag_count + 1));
    void *program;
    if (!options || nvrtcCreateProgram(&program, source, "kernels.cu", 0, NULL, NULL) != 0) {
        free((void *)options);
        return device_failure(error, "out of memory");
    }
    for (int n = 0; n <= flag_count; n++)
        options[n] = n < flag_count ? flags[n] : choice;
    int code = nvrtcCompileProgram(program, flag_count + 1, options);
    bool succeeded = code ? report_log(program, code, error) : take_binary(program, binary, error);
    nvrtcDestroyProgram(&program);
    free((void *)options);
    return succeeded;
}
