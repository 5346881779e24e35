/* The ONNX operators that the plugin runs: the shape of each one's result, and its kernel's name. */
#pragma once
#include "kernels.h"

/* Sets the shape of `output`, or returns false when the inputs do not fit together. */
typedef bool ShapeRule(const Tensor *inputs, const Attributes *attributes, Tensor *output);

static bool broadcast_shape(const Tensor *inputs, const Attributes *attributes, Tensor *output) {
    output->rank = inputs[0].rank > inputs[1].rank ? inputs[0].rank : inputs[1].rank;
    for (size_t axis = 0; axis < output->rank; axis++) {
        int64_t left = size_from_end(&inputs[0], axis), right = size_from_end(&inputs[1], axis);
        if (left != right && left != 1 && right != 1) return false;
        output->shape[output->rank - 1 - axis] = left == 1 ? right : left;
    }
    return true;
}

static bool matmul_shape(const Tensor *inputs, const Attributes *attributes, Tensor *output) {
    const Tensor *a = &inputs[0], *b = &inputs[1];
    if (!a->rank || b->rank != 2 || size_from_end(a, 0) != b->shape[0]) return false;
    *output = *a;
    output->shape[a->rank - 1] = b->shape[1];
    return true;
}

static bool gemm_shape(const Tensor *inputs, const Attributes *attributes, Tensor *output) {
    const Tensor *a = &inputs[0], *b = &inputs[1], *c = &inputs[2];
    bool flip_a = attributes->transpose_a, flip_b = attributes->transpose_b;
    if (a->rank != 2 || b->rank != 2 || c->rank > 2 || a->shape[!flip_a] != b->shape[flip_b]) return false;
    *output = (Tensor){.rank = 2, .shape = {a->shape[flip_a], b->shape[!flip_b]}};
    for (size_t axis = 0; axis < c->rank; axis++)
        if (size_from_end(c, axis) != 1 && size_from_end(c, axis) != size_from_end(output, axis)) return false;
    return true;
}

/* In the requested shape, 0 keeps the input's size and -1 takes what is left. */
static bool reshape_shape(const Tensor *inputs, const Attributes *attributes, Tensor *output) {
    const int64_t *requested = (const int64_t *)inputs[1].data;
    int64_t *open_size = NULL;
    output->rank = (size_t)element_count(&inputs[1]);
    if (output->rank > MOST_DIMENSIONS) return false;
    for (size_t axis = 0; axis < output->rank; axis++) {
        int64_t size = requested[axis];
        if (size < -1 || (size == -1 && open_size) || (size == 0 && axis >= inputs[0].rank)) return false;
        if (size == -1) open_size = &output->shape[axis];
        output->shape[axis] = size == -1 ? 1 : size == 0 ? inputs[0].shape[axis] : size;
    }
    if (open_size && element_count(output)) *open_size = element_count(&inputs[0]) / element_count(output);
    return element_count(output) == element_count(&inputs[0]);
}

typedef struct {
    const char *type;
    ShapeRule *shape;
    const char *kernel;
} Operator;

static const Operator OPERATORS[] = {
    {"Add", broadcast_shape, "hip_add"},    {"Div", broadcast_shape, "hip_div"},
    {"Gemm", gemm_shape, "hip_gemm"},       {"MatMul", matmul_shape, "hip_gemm"},
    {"Mul", broadcast_shape, "hip_mul"},    {"Relu", broadcast_shape, "hip_relu"},
    {"Reshape", reshape_shape, "hip_copy"}, {"Sub", broadcast_shape, "hip_sub"},
};
