// A stand-in for libcudnn: the descriptors of the backend API. `cudnn_graph.cpp` computes the graph that they describe.
//
// As in cuDNN 9, some parts are files of their own. One that is missing aborts the process. Its fault is `no-fusion`.

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "cudnn_graph.h"
#include "stand_in.h"

namespace {

enum { SUCCESS = 0, NO_CONTEXT = 1001, MISMATCH = 1002, BAD_PARAM = 2000, NOT_SUPPORTED = 3000, INTERNAL_ERROR = 4000, EXECUTION_FAILED = 5000 };
enum Tag { HANDLE = 0, DATA_TYPE = 1, FLAG = 2, INT64 = 3, SINGLE = 4, VOID_PTR = 6, CONVOLUTION_MODE = 7, HEUR_MODE = 8, NAN_PROPAGATION = 10,
           NUMERICAL_NOTE = 11, POINTWISE_MODE = 14, DESCRIPTOR = 15, REDUCTION_OPERATOR = 18 };
enum { TENSOR_CORE = 0, NONDETERMINISTIC = 4 };
enum { CROSS_CORRELATION = 1, HEUR_MODE_FALLBACK = 2 };

// The names of attributes. Those of a convolution's operation start at its ALPHA, which BETA and CONV_DESC follow.
enum Name {
    PW_MODE = 0, PW_MATH_PREC = 1, PW_NAN_PROPAGATION = 2, PW_AXIS = 9, CONV_COMP_TYPE = 100, CONV_MODE = 101, DILATIONS = 102, FILTER_STRIDES = 103,
    POST_PADDINGS = 104, PRE_PADDINGS = 105, SPATIAL_DIMS = 106, HEURISTICS_MODE = 200, HEURISTICS_GRAPH = 201, HEURISTICS_RESULTS = 202,
    CONFIG_ENGINE = 300, PLAN_HANDLE = 400, PLAN_CONFIG = 401, PLAN_WORKSPACE_SIZE = 402, FORWARD_ALPHA = 700, FORWARD_W = 703, FORWARD_X = 704,
    FORWARD_Y = 705, DATA_ALPHA = 706, DATA_W = 709, DATA_DX = 710, DATA_DY = 711, FILTER_ALPHA = 712, FILTER_DW = 715, FILTER_X = 716, FILTER_DY = 717,
    PW_DESCRIPTOR = 750, PW_X = 751, PW_B = 752, PW_Y = 753, PW_T = 758, GRAPH_HANDLE = 800, GRAPH_OPS = 801, BYTE_ALIGNMENT = 900, TENSOR_TYPE = 901,
    DIMENSIONS = 902, STRIDES = 903, UNIQUE_ID = 906, IS_VIRTUAL = 907, IS_BY_VALUE = 908, PACK_IDS = 1000, PACK_POINTERS = 1001, PACK_WORKSPACE = 1003,
    ENGINE_NOTES = 1303, MATMUL_COMP_TYPE = 1500, MATMUL_A = 1520, MATMUL_B = 1521, MATMUL_C = 1522, MATMUL_DESC = 1523, REDUCE_OPERATOR = 1600,
    REDUCE_COMP_TYPE = 1601, REDUCE_X = 1610, REDUCE_Y = 1611, REDUCE_DESC = 1612, RESHAPE_X = 2200, RESHAPE_Y = 2201,
};

struct Handle {
    void* context;
    void* stream = nullptr;
};

// As in cuDNN, the first choice may not repeat its bits, the second takes tensor cores, and the third fails to build.
// Only the list to fall back on has one that keeps all the bits of float32.
enum Engine { WITH_ATOMICS, ON_TENSOR_CORES, BROKEN, EXACT };

struct Descriptor {
    int kind;
    bool is_final = false;
    // The tag and the items of each attribute, each in the low bytes of a word.
    std::map<int, std::pair<int, std::vector<int64_t>>> attributes = {};
    // What finalising has found, in a graph and in all that is made of one.
    Graph graph = {};
    Engine engine = EXACT;
    // A CUDA graph holds this weakly, as a real one does the kernels that were compiled for a plan.
    std::shared_ptr<int> code = std::make_shared<int>();

    // These throw if the attribute is missing or of another type.
    const std::vector<int64_t>& all(int name, Tag tag) const {
        if (attributes.at(name).first != tag) throw std::out_of_range("tag");
        return attributes.at(name).second;
    }

    template <size_t N> std::array<int64_t, N> array(int name, Tag tag = INT64) const {
        if (all(name, tag).size() != N) throw std::out_of_range("count");
        std::array<int64_t, N> items;
        return std::copy_n(all(name, tag).begin(), N, items.begin()), items;
    }

    int64_t one(int name, Tag tag) const { return array<1>(name, tag)[0]; }

    static const Descriptor& at(int64_t address) {
        const Descriptor& part = *reinterpret_cast<const Descriptor*>(address);
        return part.is_final ? part : throw std::out_of_range("not finalised");
    }

    const Descriptor& part(int name, Class kind) const {
        const Descriptor& part = at(one(name, DESCRIPTOR));
        return part.kind == kind ? part : throw std::out_of_range("class");
    }

    void expect(int name, Tag tag, int64_t value) const {
        if (one(name, tag) != value) throw std::out_of_range("value");
    }

    Tensor tensor(int name) const {
        const Descriptor& it = part(name, TENSOR);
        it.expect(BYTE_ALIGNMENT, INT64, 16);
        const Tensor tensor{it.one(UNIQUE_ID, INT64), int(it.one(TENSOR_TYPE, DATA_TYPE)), it.array<4>(DIMENSIONS), it.array<4>(STRIDES),
                            it.one(IS_VIRTUAL, FLAG) != 0, it.one(IS_BY_VALUE, FLAG) != 0};
        for (int axis = 0; axis < 4; ++axis) {
            if (tensor.dims[axis] < 1 || tensor.strides[axis] < 1) throw std::out_of_range("shape");
        }
        return tensor;
    }
};

std::atomic<size_t> plans_built, plans_alive;

Operation convolution(const Descriptor& it, int alpha, std::array<int, 3> names, int out) {
    const Descriptor& how = it.part(alpha + 2, CONVOLUTION);
    it.expect(alpha, SINGLE, __builtin_bit_cast(int32_t, 1.0f)), it.expect(alpha + 1, SINGLE, 0);
    how.expect(CONV_COMP_TYPE, DATA_TYPE, FLOAT), how.expect(CONV_MODE, CONVOLUTION_MODE, CROSS_CORRELATION), how.expect(SPATIAL_DIMS, INT64, 2);
    if (how.array<2>(PRE_PADDINGS) != how.array<2>(POST_PADDINGS)) throw std::out_of_range("padding");
    return {it.kind, {it.tensor(names[0]), it.tensor(names[1]), it.tensor(names[2])}, it.tensor(out), 0, 0, false,
            how.array<2>(FILTER_STRIDES), how.array<2>(PRE_PADDINGS), how.array<2>(DILATIONS)};
}

Operation operation(const Descriptor& it) {
    switch (it.kind) {
        case CONVOLUTION_FORWARD: return convolution(it, FORWARD_ALPHA, {FORWARD_X, FORWARD_W, FORWARD_Y}, FORWARD_Y);
        case CONVOLUTION_BACKWARD_DATA: return convolution(it, DATA_ALPHA, {DATA_DX, DATA_W, DATA_DY}, DATA_DX);
        case CONVOLUTION_BACKWARD_FILTER: return convolution(it, FILTER_ALPHA, {FILTER_X, FILTER_DW, FILTER_DY}, FILTER_DW);
        case OPERATION_RESHAPE: return {it.kind, {it.tensor(RESHAPE_X)}, it.tensor(RESHAPE_Y)};
        case OPERATION_MATMUL:
            it.part(MATMUL_DESC, MATMUL).expect(MATMUL_COMP_TYPE, DATA_TYPE, FLOAT);
            return {it.kind, {it.tensor(MATMUL_A), it.tensor(MATMUL_B)}, it.tensor(MATMUL_C)};
        case OPERATION_REDUCTION:
            it.part(REDUCE_DESC, REDUCTION).expect(REDUCE_COMP_TYPE, DATA_TYPE, FLOAT);
            return {it.kind, {it.tensor(REDUCE_X)}, it.tensor(REDUCE_Y), int(it.part(REDUCE_DESC, REDUCTION).one(REDUCE_OPERATOR, REDUCTION_OPERATOR))};
    }
    const Descriptor& how = it.part(PW_DESCRIPTOR, POINTWISE);
    Operation pointwise{it.kind, {}, it.tensor(PW_Y), int(how.one(PW_MODE, POINTWISE_MODE))};
    how.expect(PW_MATH_PREC, DATA_TYPE, pointwise.mode == CMP_GE ? BOOLEAN : FLOAT);
    for (const int name : {PW_X, PW_B, PW_T}) {
        if (it.attributes.count(name)) pointwise.tensors.push_back(it.tensor(name));
    }
    pointwise.axis = pointwise.mode == GEN_INDEX ? how.one(PW_AXIS, INT64) : 0;
    pointwise.keeps_nan = how.attributes.count(PW_NAN_PROPAGATION) && how.one(PW_NAN_PROPAGATION, NAN_PROPAGATION) == 1;
    return pointwise;
}

bool is_current(int64_t handle) { return reinterpret_cast<Handle*>(handle)->context == current_context(); }

size_t workspace_bytes(const Descriptor& plan) { return plan.graph.size() == 1 ? 0 : 1000; }

int finalise(Descriptor& it) {
    if (it.kind == OPERATIONGRAPH) {
        for (const int64_t address : it.all(GRAPH_OPS, DESCRIPTOR)) it.graph.push_back(operation(Descriptor::at(address)));
        return is_current(it.one(GRAPH_HANDLE, HANDLE)) && is_valid(it.graph) ? SUCCESS : BAD_PARAM;
    }
    if (it.kind == ENGINEHEUR) it.graph = it.part(HEURISTICS_GRAPH, OPERATIONGRAPH).graph;
    if (it.kind == EXECUTION_PLAN) {
        const Descriptor& config = it.part(PLAN_CONFIG, ENGINECFG);
        if (!is_current(it.one(PLAN_HANDLE, HANDLE))) return BAD_PARAM;
        if (config.engine == BROKEN) return NOT_SUPPORTED;
        it.graph = config.graph, it.engine = config.engine, ++plans_built, ++plans_alive;
    }
    return SUCCESS;
}

int execute(const Handle& handle, const Descriptor& plan, const Descriptor& pack) {
    const std::vector<int64_t>&ids = pack.all(PACK_IDS, INT64), &pointers = pack.all(PACK_POINTERS, VOID_PTR);
    std::map<int64_t, void*> addresses;
    for (size_t at = 0; at < ids.size(); ++at) addresses[ids[at]] = reinterpret_cast<void*>(pointers.at(at));
    // A tensor that is passed by value is read before the call returns.
    const auto scalars = std::make_shared<std::map<int64_t, float>>();
    for (const Operation& it : plan.graph) {
        std::vector<Tensor> tensors = it.tensors;
        tensors.push_back(it.out);
        for (const Tensor& tensor : tensors) {
            if (tensor.is_virtual) continue;
            void*& start = addresses.at(tensor.id);
            if (tensor.is_by_value) start = &scalars->try_emplace(tensor.id, *static_cast<float*>(start)).first->second;
            else if (uintptr_t(start) % 16 != 0 || !is_allocated(start, tensor.bytes())) return BAD_PARAM;
        }
    }
    void* const workspace = reinterpret_cast<void*>(pack.one(PACK_WORKSPACE, VOID_PTR));
    const size_t bytes = workspace_bytes(plan);
    if (bytes > 0 && !is_allocated(workspace, bytes)) return BAD_PARAM;

    const Liberties liberties{plan.engine != EXACT && plan.graph[0].tensors[0].type == FLOAT, plan.engine == WITH_ATOMICS};
    const std::shared_ptr<int> in_flight = is_capturing(handle.stream) ? nullptr : plan.code;
    return enqueue(handle.stream, [=, graph = plan.graph, code = std::weak_ptr(plan.code), owned = std::pair(scalars, in_flight)] {
        if (code.expired()) std::fputs("the stand-in for libcudnn: a CUDA graph runs a plan that was destroyed\n", stderr), std::abort();
        if (bytes > 0) std::memset(workspace, 0xff, bytes);
        compute(graph, addresses, liberties);
    }) ? SUCCESS : EXECUTION_FAILED;
}

template <class Body> int checked(Body body) {
    try {
        return body();
    } catch (const std::out_of_range&) {
        return BAD_PARAM;
    }
}

int check_part(const std::string& name) {
    void* const part = dlopen(("libcudnn_" + name + ".so.9").c_str(), RTLD_NOW);
    if (!part) std::abort();
    return reinterpret_cast<int (*)(int)>(dlsym(part, "stand_in_version"))(1) == stand_in_version(1) ? SUCCESS : MISMATCH;
}

}  // namespace

extern "C" {

int cudnnGetProperty(int part, int* value) { return check_part("graph"), *value = stand_in_version(part), SUCCESS; }
size_t cudnnGetCudartVersion() { return 12080; }
int cudnnGraphVersionCheck() { return check_part("graph"); }
int cudnnOpsVersionCheck() { return check_part("ops"); }
int cudnnCnnVersionCheck() { return check_part("cnn"); }
const char* cudnnGetErrorString(int status) { return status == MISMATCH ? "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH" : "a status of the stand-in"; }

int cudnnCreate(Handle** handle) {
    if (cudnnGraphVersionCheck() || cudnnOpsVersionCheck() || cudnnCnnVersionCheck()) return MISMATCH;
    if (cuCtxSynchronize() != OK) return NO_CONTEXT;
    return reserve(HANDLE_BYTES) ? (*handle = new Handle{current_context()}, SUCCESS) : INTERNAL_ERROR;
}

int cudnnDestroy(Handle* handle) { return delete handle, SUCCESS; }
int cudnnSetStream(Handle* handle, void* stream) { return handle->stream = stream, SUCCESS; }
int cudnnBackendCreateDescriptor(int kind, Descriptor** it) { return *it = new Descriptor{kind}, SUCCESS; }
int cudnnBackendDestroyDescriptor(Descriptor* it) { return plans_alive -= it->kind == EXECUTION_PLAN && it->is_final, delete it, SUCCESS; }

int cudnnBackendSetAttribute(Descriptor* it, int name, int tag, int64_t count, const char* items) {
    if (it->is_final || count < 1) return BAD_PARAM;
    const size_t size = tag == FLAG ? 1 : tag == HANDLE || tag == INT64 || tag == VOID_PTR || tag == DESCRIPTOR ? 8 : 4;
    std::vector<int64_t> words(count);
    for (int64_t at = 0; at < count; ++at) std::memcpy(&words[at], items + at * size, size);
    return it->attributes[name] = {tag, words}, SUCCESS;
}

int cudnnBackendFinalize(Descriptor* it) {
    const int status = it->is_final ? BAD_PARAM : checked([&] { return finalise(*it); });
    return it->is_final |= status == SUCCESS, status;
}

int cudnnBackendGetAttribute(const Descriptor* it, int name, int tag, int64_t room, int64_t* count, void* items) {
    const auto give_parts = [&](Class kind, std::vector<Engine> engines) -> int {
        *count = room == 0 ? engines.size() : std::min<int64_t>(room, engines.size());
        for (int64_t at = 0; at < std::min(room, *count); ++at) {
            Descriptor& part = *static_cast<Descriptor**>(items)[at];
            if (tag != DESCRIPTOR || part.kind != kind || part.is_final) return BAD_PARAM;
            part.graph = it->graph, part.engine = engines[at], part.is_final = true;
        }
        return SUCCESS;
    };
    if (!it->is_final) return BAD_PARAM;
    if (it->kind == ENGINEHEUR && name == HEURISTICS_RESULTS) {
        if (it->graph.size() > 1 && has_fault("no-fusion")) return give_parts(ENGINECFG, {});
        const bool falls_back = it->one(HEURISTICS_MODE, HEUR_MODE) == HEUR_MODE_FALLBACK;
        return falls_back ? give_parts(ENGINECFG, {EXACT}) : give_parts(ENGINECFG, {WITH_ATOMICS, ON_TENSOR_CORES, BROKEN});
    }
    if (it->kind == ENGINECFG && name == CONFIG_ENGINE) return give_parts(ENGINE, {it->engine});
    if (it->kind == ENGINE && name == ENGINE_NOTES && tag == NUMERICAL_NOTE && room > 0) {
        *static_cast<int*>(items) = it->engine == WITH_ATOMICS ? NONDETERMINISTIC : TENSOR_CORE;
        return *count = it->engine == WITH_ATOMICS || it->engine == ON_TENSOR_CORES, SUCCESS;
    }
    if (it->kind != EXECUTION_PLAN || name != PLAN_WORKSPACE_SIZE || tag != INT64 || room < 1) return BAD_PARAM;
    return *static_cast<int64_t*>(items) = workspace_bytes(*it), *count = 1, SUCCESS;
}

int cudnnBackendExecute(Handle* handle, const Descriptor* plan, const Descriptor* pack) {
    if (handle->context != current_context()) return EXECUTION_FAILED;
    if (plan->kind != EXECUTION_PLAN || !plan->is_final || pack->kind != VARIANT_PACK || !pack->is_final) return BAD_PARAM;
    return checked([&] { return execute(*handle, *plan, *pack); });
}

// How many plans have been built, and how many of those have not been destroyed.
struct Plans { size_t built, alive; };
Plans stand_in_plans() { return {plans_built, plans_alive}; }
}
