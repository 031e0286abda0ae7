// The version of one file of a stand-in, which its build defines.

#include "stand_in.h"

int stand_in_version(int part) { return part == 0 ? MAJOR_VERSION : part == 1 ? MINOR_VERSION : 0; }
