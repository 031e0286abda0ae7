// A stand-in for libcublas, which the back end only asks for its version. The products are in `cublas_lt.cpp`.

#include "stand_in.h"

extern "C" int cublasGetProperty(int part, int* value) { return *value = stand_in_version(part), 0; }
