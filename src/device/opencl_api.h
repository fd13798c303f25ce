/* The part of OpenCL 1.2 that Einloom uses. Tests check it against Khronos's headers. Every handle is a pointer. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define OPENCL_CONSTANTS(X)                                                                                            \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                                            \
    X(CL_OUT_OF_RESOURCES, -5)                                                                                         \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                                       \
    X(CL_INVALID_BUFFER_SIZE, -61)                                                                                     \
    X(CL_DEVICE_TYPE_GPU, 4)                                                                                           \
    X(CL_DEVICE_TYPE_ALL, 0xFFFFFFFF)                                                                                  \
    X(CL_DEVICE_TYPE, 0x1000)                                                                                          \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)                                                                              \
    X(CL_DEVICE_NAME, 0x102B)                                                                                          \
    X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032)                                                                              \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 0x80)                                                                       \
    X(CL_QUEUE_PROFILING_ENABLE, 2)                                                                                    \
    X(CL_MEM_READ_WRITE, 1)                                                                                            \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                                                                                    \
    X(CL_PROFILING_COMMAND_END, 0x1283)

#define OPENCL_FUNCTIONS(X)                                                                                            \
    X(int32_t, clGetPlatformIDs, (uint32_t, void *, uint32_t *))                                                       \
    X(int32_t, clGetDeviceIDs, (void *, uint64_t, uint32_t, void *, uint32_t *))                                       \
    X(int32_t, clGetDeviceInfo, (void *, uint32_t, size_t, void *, size_t *))                                          \
    X(void *, clCreateContext, (void *, uint32_t, void *, void *, void *, int32_t *))                                  \
    X(void *, clCreateCommandQueue, (void *, void *, uint64_t, int32_t *))                                             \
    X(void *, clCreateBuffer, (void *, uint64_t, size_t, void *, int32_t *))                                           \
    X(int32_t, clReleaseMemObject, (void *))                                                                           \
    X(int32_t, clEnqueueWriteBuffer,                                                                                   \
      (void *, void *, uint32_t, size_t, size_t, const void *, uint32_t, void *, void *))                              \
    X(int32_t, clEnqueueReadBuffer, (void *, void *, uint32_t, size_t, size_t, void *, uint32_t, void *, void *))      \
    X(int32_t, clEnqueueMarkerWithWaitList, (void *, uint32_t, void *, void *))                                        \
    X(int32_t, clFlush, (void *))                                                                                      \
    X(int32_t, clWaitForEvents, (uint32_t, void *))                                                                    \
    X(int32_t, clGetEventProfilingInfo, (void *, uint32_t, size_t, void *, size_t *))                                  \
    X(int32_t, clReleaseEvent, (void *))                                                                               \
    X(void *, clCreateProgramWithSource, (void *, uint32_t, const char **, const size_t *, int32_t *))                 \
    X(int32_t, clBuildProgram, (void *, uint32_t, void *, const char *, void *, void *))                               \
    X(int32_t, clGetProgramBuildInfo, (void *, void *, uint32_t, size_t, void *, size_t *))                            \
    X(int32_t, clReleaseProgram, (void *))                                                                             \
    X(void *, clCreateKernel, (void *, const char *, int32_t *))                                                       \
    X(int32_t, clReleaseKernel, (void *))                                                                              \
    X(int32_t, clSetKernelArg, (void *, uint32_t, size_t, const void *))                                               \
    X(int32_t, clEnqueueNDRangeKernel,                                                                                 \
      (void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, uint32_t, void *, void *))
