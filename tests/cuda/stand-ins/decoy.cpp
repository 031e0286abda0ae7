// An older version of any of the libraries, as a toolkit has it under a name without a version. It can do no work.

#include "stand_in.h"

extern "C" {

int cuInit(unsigned) { return 34; }  // CUDA_ERROR_STUB_LIBRARY
int nvrtcVersion(int* major, int* minor) { return *major = stand_in_version(0), *minor = stand_in_version(1), 0; }
int cublasGetProperty(int part, int* value) { return *value = stand_in_version(part), 0; }
int cudnnCreate(void**) { return 1002; }  // CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH
}
