/* Compiles CUDA source to one GPU's machine code, or to PTX if the GPU is newer than the compiler. */
#include "device/cuda_device.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, FIRST_WITH_MINIMAL = 12040, HOPPER = 90, MOST_ARCHITECTURES = 256 };

#define X(name, parameters) static int(*name) parameters;
NVRTC_FUNCTIONS(X)
#undef X

/* Set once, under the lock that devices are opened with. */
static char chosen_path[PATH_MAX];
static _Atomic int chosen_version;

/* Finding the library. */

typedef struct {
    int driver_version;
    int too_new; /* The version of one that the driver cannot serve, or 0. */
} Search;

/* Some of NVIDIA's wheels do not tell the library to look beside itself for its other half. */
static void load_builtins(int major, int minor) {
    const char *slash = strrchr(chosen_path, '/');
    char path[PATH_MAX + 64];
    (void)snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", slash ? (int)(slash + 1 - chosen_path) : 0,
                   chosen_path, major, minor);
    (void)dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* A driver runs the machine code of any compiler of its own major version, or of an earlier one. */
static bool choose(Search *search, const char *file) {
    void *library = *file ? dlopen(file, RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*get_version)(int *, int *) = library ? dlsym(library, "nvrtcVersion") : NULL, major = 0, minor = 0;
    if (get_version)
        get_version(&major, &minor);
    if (major > search->driver_version / 1000)
        search->too_new = 1000 * major + 10 * minor;
    struct link_map *map;
    if (major < OLDEST_MAJOR || major > search->driver_version / 1000 || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0)
        return false;
    (void)snprintf(chosen_path, sizeof chosen_path, "%s", map->l_name);
    load_builtins(major, minor);
    chosen_version = 1000 * major + 10 * minor;
    return true;
}

typedef struct {
    const char *stem;
    char path[PATH_MAX];
} Loaded;

/* A wheel that bundles a library names it as in libnvrtc-672ee683.so.12. */
static int note_if_named(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    Loaded *loaded = data;
    const char *slash = strrchr(library->dlpi_name, '/'), *name = slash ? slash + 1 : library->dlpi_name;
    if (strncmp(name, loaded->stem, strlen(loaded->stem)) != 0 || strstr(name, "builtins"))
        return 0;
    (void)snprintf(loaded->path, sizeof loaded->path, "%s", library->dlpi_name);
    return 1;
}

/* PyTorch may not have loaded its NVRTC yet, but it has loaded the runtime, which pip and conda install near it. */
static bool choose_near_runtime(Search *search, int major) {
    static const char *const folders[] = {"", "../../cuda_nvrtc/lib/"};
    Loaded runtime = {.stem = "libcudart"};
    dl_iterate_phdr(note_if_named, &runtime);
    const char *slash = strrchr(runtime.path, '/');
    for (int n = 0; slash && n < COUNT_OF(folders); n++) {
        char path[PATH_MAX + 64];
        (void)snprintf(path, sizeof path, "%.*s/%slibnvrtc.so.%d", (int)(slash - runtime.path), runtime.path,
                       folders[n], major);
        if (choose(search, path))
            return true;
    }
    return false;
}

static bool choose_any(Search *search) {
    Loaded loaded = {.stem = "libnvrtc"};
    dl_iterate_phdr(note_if_named, &loaded);
    if (choose(search, loaded.path))
        return true;
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--)
        if (choose_near_runtime(search, major))
            return true;
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
        char name[32];
        (void)snprintf(name, sizeof name, "libnvrtc.so.%d", major);
        if (choose(search, name))
            return true;
    }
    return choose(search, "libnvrtc.so");
}

const char *nvrtc_path(void) {
    return chosen_version ? chosen_path : NULL;
}

void nvrtc_prefer(const char *path) {
    if (path)
        (void)dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

bool nvrtc_mismatch(int version, int driver_version, EinloomDeviceError *error) {
    return device_failure(error,
                          "NVRTC is %d.%d, but the driver runs only code from CUDA %d.%d and earlier\n"
                          "help: upgrade NVIDIA's driver, or install an older NVRTC",
                          version / 1000, version % 1000 / 10, driver_version / 1000, driver_version % 1000 / 10);
}

/* Machine code runs on the later GPUs of its own major version, and PTX on all later ones. */
static bool choose_code(int architecture, CudaCode *code, EinloomDeviceError *error) {
    int count = 0, supported[MOST_ARCHITECTURES];
    if (nvrtcGetNumSupportedArchs(&count) != 0 || count > MOST_ARCHITECTURES || nvrtcGetSupportedArchs(supported) != 0)
        count = 0;
    *code = (CudaCode){.version = chosen_version};
    for (int n = 0; n < count; n++)
        if (supported[n] <= architecture && supported[n] > code->architecture)
            code->architecture = supported[n];
    if (code->architecture / 10 != architecture / 10)
        code->form = CODE_PTX;
    else
        code->form = architecture == HOPPER ? CODE_SPECIFIC : CODE_MACHINE;
    return code->architecture || device_failure(error, "%s cannot compile for sm_%d", chosen_path, architecture);
}

bool nvrtc_open(int architecture, int driver_version, CudaCode *code, EinloomDeviceError *error) {
    static const char help[] =
        "install the CUDA toolkit or nvidia-cuda-nvrtc, and put its lib folder in LD_LIBRARY_PATH";
#define X(name, parameters) {#name, &name},
    static const LibraryFunction imports[] = {NVRTC_FUNCTIONS(X)};
#undef X
    Search search = {.driver_version = driver_version};
    if (!chosen_version && !choose_any(&search))
        return search.too_new ? nvrtc_mismatch(search.too_new, driver_version, error)
                              : device_failure(error, "cannot load NVRTC %d or later\nhelp: %s", OLDEST_MAJOR, help);
    return import_functions((const char *[]){chosen_path, NULL}, imports, COUNT_OF(imports), help, error) &&
           choose_code(architecture, code, error);
}

/* Compiling. */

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

static bool take_binary(void *program, bool is_ptx, EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    int (*get_size)(void *, size_t *) = is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize;
    int (*get)(void *, char *) = is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN;
    return (get_size(program, &binary->length) == 0 && (binary->bytes = malloc(binary->length)) &&
            get(program, binary->bytes) == 0) ||
           device_failure(error, "out of memory");
}

bool nvrtc_compile(const CudaCode *code, const char *source, const char *const *flags, int flag_count,
                   EinloomDeviceBytes *binary, EinloomDeviceError *error) {
    char choice[48];
    (void)snprintf(choice, sizeof choice, "--gpu-architecture=%s_%d%s", code->form == CODE_PTX ? "compute" : "sm",
                   code->architecture, code->form == CODE_SPECIFIC ? "a" : "");
    const char **options = malloc(sizeof *options * (size_t)(flag_count + 2));
    void *program;
    if (!options || nvrtcCreateProgram(&program, source, "kernels.cu", 0, NULL, NULL) != 0) {
        free((void *)options);
        return device_failure(error, "out of memory");
    }
    int count = 0;
    for (; count < flag_count; count++)
        options[count] = flags[count];
    options[count++] = choice;
    if (code->version >= FIRST_WITH_MINIMAL)
        options[count++] = "--minimal"; /* It leaves out textures and the like, and 15 ms for each file. */
    int status = nvrtcCompileProgram(program, count, options);
    bool succeeded =
        status ? report_log(program, status, error) : take_binary(program, code->form == CODE_PTX, binary, error);
    nvrtcDestroyProgram(&program);
    free((void *)options);
    return succeeded;
}
