/* The few CUDA calls whose results onnxruntime reads. All the others are generated, and only
   report success. Device memory is host memory, and no kernel runs. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PUT(type, base, offset, value) (*(type *)((char *)(base) + (offset)) = (value))

enum { COMPUTE_MAJOR = 9, MULTIPROCESSORS = 132, WARP = 32, BLOCK = 1024, SHARED = 48 << 10 };
static const size_t MEMORY = 16UL << 30;

/* While the file that CUDA_STUB_FAULT names is there, work fails with the status written in it. */
static int fault(void) {
    const char *path = getenv("CUDA_STUB_FAULT");
    FILE *file = path ? fopen(path, "r") : NULL;
    int status = 0;
    if (file) {
        if (fscanf(file, "%d", &status) != 1) status = 0;
        fclose(file);
    }
    return status;
}

int cudaStreamSynchronize(void) { return fault(); }
int cudaDeviceSynchronize(void) { return fault(); }
int cuCtxSynchronize(void) { return fault(); }

const char *describe(int status) {
    return status == 719 ? "unspecified launch failure" : status == 2 ? "out of memory" : "error";
}

/* Memory */

int allocate(void **pointer, size_t bytes) {
    /* calloc's pages cost nothing until they are used. Nothing is ever freed. */
    size_t address = (size_t)calloc(bytes + 256, 1);
    *pointer = (void *)((address + 255) / 256 * 256);
    return address ? 0 : 2;
}

int copy(void *to, const void *from, size_t bytes) {
    memmove(to, from, bytes);
    return fault();
}

/* The driver's own, which viewfuse calls */

int cuMemAlloc_v2(void **pointer, size_t bytes) { return allocate(pointer, bytes); }
int cuMemAllocHost_v2(void **pointer, size_t bytes) { return allocate(pointer, bytes); }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemFree_v2(void *pointer) { return 0; }
int cuMemFreeHost(void *pointer) { return 0; }

/* Graphs, whose calls a test can count */

int captures, launches;
int cudaStreamBeginCapture(void) { return captures++, 0; }
int cudaStreamEndCapture(void *stream, void **graph) { return allocate(graph, 64); }
int cudaGraphLaunch(void) { return launches++, fault(); }

int cudaHostGetDevicePointer(void **device, void *host) { return *device = host, 0; }
int cudaMemGetInfo(size_t *unused, size_t *total) { return *unused = *total = MEMORY, 0; }

/* One device */

int give_handle(void **handle) { return allocate(handle, 64); }
int give_zero(int *value) { return *value = 0, 0; }
int give_one(int *value) { return *value = 1, 0; }
int give_version(int *value) { return *value = 13000, 0; }
int cudaStreamIsCapturing(void *stream, int *state) { return give_zero(state); }
size_t cudnnGetVersion(void) { return 99900; }

int cudaDeviceGetAttribute(int *value, int attribute) {
    switch (attribute) { /* The numbers are those of cudaDeviceAttr. */
        case 1: *value = BLOCK; break;
        case 5: *value = 0x7fffffff; break;
        case 10: *value = WARP; break;
        case 16: *value = MULTIPROCESSORS; break;
        case 75: *value = COMPUTE_MAJOR; break;
        case 76: *value = 0; break;
        default: *value = SHARED;
    }
    return 0;
}

int cuDeviceGetAttribute(int *value, int which) { return cudaDeviceGetAttribute(value, which); }

int cudaGetDeviceProperties(char *device) { /* The offsets are those of CUDA 13's cudaDeviceProp. */
    memset(device, 0, 288);
    strcpy(device, "no device");
    for (int offset = 288; offset < 700; offset += sizeof(int)) PUT(int, device, offset, BLOCK);
    PUT(size_t, device, 288, MEMORY);
    PUT(size_t, device, 296, SHARED);
    PUT(int, device, 308, WARP);
    for (int axis = 0; axis < 3; axis++) PUT(int, device, 336 + 4 * axis, 0x7fffffff);
    PUT(int, device, 360, COMPUTE_MAJOR);
    PUT(int, device, 364, 0);
    PUT(int, device, 384, MULTIPROCESSORS);
    return 0;
}

int cudaFuncGetAttributes(char *kernel) { /* cudaFuncAttributes: threads, then two versions. */
    memset(kernel, 0, 48);
    PUT(int, kernel, 24, BLOCK);
    PUT(int, kernel, 32, 10 * COMPUTE_MAJOR);
    PUT(int, kernel, 36, 10 * COMPUTE_MAJOR);
    return 0;
}

void *__cudaRegisterFatBinary(void *binary) { return binary; }
int __cudaGetKernel(void **kernel, void *function) { return *kernel = function, 0; }

/* cuDNN */

int give_workspace(void *a, void *b, void *c, void *d, size_t *bytes) { return *bytes = 256, 0; }
int cudnnDropoutGetStatesSize(void *handle, size_t *bytes) { return *bytes = 256, 0; }

int cudnnGetRNNTempSpaceSizes(void *a, void *b, int mode, void *c, size_t *work, size_t *kept) {
    return *work = *kept = 256, 0;
}

int cudnnGetTensorNdDescriptor(void *tensor, int room, int *type, int *axes, int *size, int *step) {
    *type = 0, *axes = 3;
    for (int axis = 0; axis < 3; axis++) size[axis] = step[axis] = 1;
    return 0;
}

int cudnnGetRNNWeightParams(void *handle, void *network, int layer, size_t bytes, void *weights,
                            int gate, void *matrix_shape, void **matrix, void *bias_shape,
                            void **bias) {
    return *matrix = *bias = weights, 0;
}
