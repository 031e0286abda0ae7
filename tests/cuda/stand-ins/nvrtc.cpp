// A stand-in for libnvrtc. Its "cubin" is a shared library for the host, after a header with its size.

#include <spawn.h>
#include <sys/wait.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>

#include "stand_in.h"

namespace fs = std::filesystem;

enum { SUCCESS = 0, INVALID_INPUT = 3, INVALID_OPTION = 5, COMPILATION = 6, INTERNAL_ERROR = 11 };

struct Program {
    std::string source, log, cubin;
    std::map<std::string, std::string> headers;
};

static std::string read(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

static void write(const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << text;
}

// Adds what the driver looks up for each entry point.
static std::string with_kernels(const std::string& source) {
    const std::regex entry(R"(extern "C" __global__ void (?:__launch_bounds__\(\d+\) )?(\w+)\()");
    std::string text = source;
    for (std::sregex_iterator at(source.begin(), source.end(), entry), end; at != end; ++at) {
        const std::string name = (*at)[1];
        text += "\nextern \"C\" __attribute__((visibility(\"default\"))) const StandInKernel stand_in_" + name +
                " = StandInEntry<" + name + ">::kernel;";
    }
    return text;
}

static bool compile(const fs::path& folder) {
    const std::string source = folder / "kernel.cpp", library = folder / "kernel.so", log = folder / "log";
    // A misaligned load traps, as it does on a GPU.
    const char* command[] = {"g++", "-std=c++17", "-O0", "-shared", "-fPIC", "-fvisibility=hidden", "-nostdlib", "-pipe",
                             "-fno-exceptions", "-fno-gnu-unique", "-fno-builtin", "-ffp-contract=off", "-Wno-unknown-pragmas",
                             "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-I", folder.c_str(),
                             source.c_str(), "-o", library.c_str(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int status = -1;
    if (posix_spawnp(&child, command[0], &actions, nullptr, const_cast<char**>(command), environ) == 0) waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = stand_in_version(0), *minor = stand_in_version(1), SUCCESS; }
const char* nvrtcGetErrorString(int) { return "a status of the stand-in"; }

int nvrtcCreateProgram(Program** program, const char* source, const char*, int count, const char** headers, const char** names) {
    if (!program || !source || count < 0) return INVALID_INPUT;
    *program = new Program{source, {}, {}, {}};
    for (int at = 0; at < count; ++at) (*program)->headers[names[at]] = headers[at];
    return SUCCESS;
}

int nvrtcCompileProgram(Program* program, int count, const char** options) {
    Image image{};
    image.major = stand_in_version(0);
    for (int at = 0; at < count; ++at) std::sscanf(options[at], "--gpu-architecture=sm_%d", &image.architecture);
    if (image.architecture == 0) return INVALID_OPTION;

    std::string folder = fs::temp_directory_path() / "stand-in-XXXXXX";
    if (!mkdtemp(folder.data())) return INTERNAL_ERROR;
    program->headers["opwright/ptx.cuh"] = read(HOST_HEADER);
    for (const auto& [name, text] : program->headers) write(folder / fs::path(name), text);
    write(folder + "/kernel.cpp", with_kernels(program->source));
    const bool compiled = compile(folder);
    const std::string library = read(folder + "/kernel.so");
    program->log = read(folder + "/log");
    fs::remove_all(folder);

    image.size = library.size();
    program->cubin = std::string(reinterpret_cast<char*>(&image), sizeof image) + library;
    return compiled ? SUCCESS : COMPILATION;
}

int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->cubin.size(), SUCCESS; }
int nvrtcGetCUBIN(Program* program, char* cubin) { return program->cubin.copy(cubin, std::string::npos), SUCCESS; }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, SUCCESS; }
int nvrtcGetProgramLog(Program* program, char* log) { return std::strcpy(log, program->log.c_str()), SUCCESS; }
int nvrtcDestroyProgram(Program** program) { return delete *program, *program = nullptr, SUCCESS; }
}
