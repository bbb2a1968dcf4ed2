/* One step of PyTorch's GRU. docs/kernels.md checks it, with each of the bugs below and without.
 *
 *   conformance run --kernel gru.c --convention pytorch
 */
#include <math.h>
#include <string.h>

#include "conformance_kernel.h"

#define MOST_UNITS 128

#ifdef GATE_BUG
enum { UPDATE, RESET, NEW };
#else
enum { RESET, UPDATE, NEW };
#endif

static float dot(const float *a, const float *b, int n) {
    float sum = 0;
    int i = 0;
    for (; i + 4 <= n; i += 4) sum += a[i] * b[i] + a[i + 1] * b[i + 1] + a[i + 2] * b[i + 2] + a[i + 3] * b[i + 3];
#ifndef TAIL_BUG
    for (; i < n; i++) sum += a[i] * b[i];
#endif
    return sum;
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

#ifdef TANH_BUG
static float squash(float x) { return (expf(2 * x) - 1) / (expf(2 * x) + 1); }
#else
static float squash(float x) { return tanhf(x); }
#endif

int conformance_accepts(const conformance_layer *layer) {
    return layer->cell == CONFORMANCE_GRU_AFTER && layer->is_plain && layer->hidden_size <= MOST_UNITS;
}

void conformance_step(const conformance_layer *layer, const float *x, float *h, float *c) {
    const int I = layer->input_size, H = layer->hidden_size;
    const float *W = layer->weights[0], *R = layer->weights[1], *Wb = layer->weights[2], *Rb = layer->weights[3];
    float next[MOST_UNITS];
    (void)c;
    for (int unit = 0; unit < H; unit++) {
        float from_x[3], from_h[3];
        for (int gate = 0; gate < 3; gate++) {
            const int row = gate * H + unit;
            from_x[gate] = dot(W + row * I, x, I) + Wb[row];
            from_h[gate] = dot(R + row * H, h, H) + Rb[row];
        }
        const float r = sigmoid(from_x[RESET] + from_h[RESET]);
        const float z = sigmoid(from_x[UPDATE] + from_h[UPDATE]);
        next[unit] = (1 - z) * squash(from_x[NEW] + r * from_h[NEW]) + z * h[unit];
    }
    memcpy(h, next, (size_t)H * sizeof(float));
}
