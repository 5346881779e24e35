/* What the plugin passes to the functions of a kernel library. */
#pragma once
#include "platform.h"

enum { MOST_DIMENSIONS = 16, MOST_INPUTS = 3 };

/* Dense and row-major. An input that the node omits has no data. */
typedef struct {
    float *data;
    size_t rank;
    int64_t shape[MOST_DIMENSIONS];
} Tensor;

/* The attributes of ONNX's Gemm. */
typedef struct {
    float alpha, beta;
    int64_t transpose_a, transpose_b;
} Attributes;

typedef void Kernel(const Tensor *inputs, const Attributes *attributes, Tensor *output);

static inline int64_t element_count(const Tensor *tensor) {
    int64_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

/* Counts axes from the last, as broadcasting does. */
static inline int64_t size_from_end(const Tensor *tensor, size_t axis) {
    return axis < tensor->rank ? tensor->shape[tensor->rank - 1 - axis] : 1;
}
