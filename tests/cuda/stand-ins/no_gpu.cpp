// A libcuda that has no GPU, for NVIDIA's own cuDNN. That compiles a plan's kernels only if it finds these functions,
// and stops before it would load them.

#include "stand_in.h"

#define REFUSES(function) extern "C" Status function() { return NO_DEVICE; }

extern "C" Status cuDeviceGetCount(int* count) { return *count = 0, OK; }

REFUSES(cuDriverGetVersion) REFUSES(cuGetErrorName) REFUSES(cuGetErrorString) REFUSES(cuDeviceGet) REFUSES(cuStreamGetCtx)
REFUSES(cuCtxGetCurrent) REFUSES(cuCtxGetLimit) REFUSES(cuCtxPushCurrent) REFUSES(cuCtxPopCurrent)
REFUSES(cuLinkCreate) REFUSES(cuLinkAddData) REFUSES(cuLinkComplete) REFUSES(cuLinkDestroy)
REFUSES(cuLibraryLoadData) REFUSES(cuLibraryLoadFromFile) REFUSES(cuLibraryGetKernel) REFUSES(cuLibraryUnload)
REFUSES(cuModuleLoadData) REFUSES(cuModuleGetFunction) REFUSES(cuModuleUnload)
REFUSES(cuKernelGetFunction) REFUSES(cuKernelGetAttribute) REFUSES(cuKernelSetAttribute) REFUSES(cuOccupancyMaxPotentialClusterSize)
REFUSES(cuLaunchKernel) REFUSES(cuLaunchKernelEx) REFUSES(cuLaunchCooperativeKernel)
REFUSES(cuTensorMapEncodeTiled) REFUSES(cuTensorMapEncodeIm2col)
