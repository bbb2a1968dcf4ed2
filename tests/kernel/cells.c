/* Every cell, in ONNX's convention and with all its options, or with -DKERAS a GRU and an LSTM in Keras's.
 * Each other macro plants one bug. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "conformance_kernel.h"

#ifndef INPUT_WIDTH
#define INPUT_WIDTH 1
#endif
#ifndef STATE_WIDTH
#define STATE_WIDTH 1
#endif
#ifndef UNIT_WIDTH
#define UNIT_WIDTH 1
#endif
#ifndef TANH
#define TANH tanhf(x)
#endif
#ifndef SIGMOID
#define SIGMOID 1 / (1 + expf(-x))
#endif

#if defined KERAS != defined LSTM_ORDER
enum { IN, FORGET, CANDIDATE, OUT };
#else
enum { IN, OUT, FORGET, CANDIDATE };
#endif

static float activated(const conformance_layer *layer, int role, float x) {
    const char *name = layer->activations[role].name;
    const float a = layer->activations[role].alpha, b = layer->activations[role].beta;
    if (layer->clip && role < 2) x = x > layer->clip ? layer->clip : x < -layer->clip ? -layer->clip : x;
    if (!strcmp(name, "Sigmoid")) return SIGMOID;
    if (!strcmp(name, "Tanh")) return TANH;
    if (!strcmp(name, "Relu")) return x < 0 ? 0 : x;
    x = a * x + b;
    return x < 0 ? 0 : x > 1 ? 1 : x;
}

int conformance_accepts(const conformance_layer *layer) {
    for (int role = 0; role < 3 && layer->activations[role].name; role++)
        if (!strstr("HardSigmoid Tanh Relu", layer->activations[role].name)) return 0;
    return 1;
}

/* One row of W x + Wb, or of R h + Rb. */
static float affine(const conformance_layer *layer, int recurrent, int gate, int unit, const float *v) {
    const int H = layer->hidden_size, size = recurrent ? H : layer->input_size, row = gate * H + unit;
    const int rows = H * (layer->cell == CONFORMANCE_RNN ? 1 : layer->cell == CONFORMANCE_LSTM ? 4 : 3);
    const int end = size - size % (recurrent ? STATE_WIDTH : INPUT_WIDTH);
    const float *matrix = layer->weights[recurrent], *bias = layer->weights[2];
    float sum = 0;
#ifdef KERAS
    for (int i = 0; i < end; i++) sum += matrix[i * rows + row] * v[i];
    if (recurrent && layer->cell != CONFORMANCE_GRU_AFTER) return sum;
#else
    for (int i = 0; i < end; i++) sum += matrix[row * size + i] * v[i];
#endif
#ifdef ONE_BIAS
    if (recurrent) return sum;
#endif
    return sum + bias[recurrent * rows + row];
}

void conformance_step(const conformance_layer *layer, const float *x, float *h, float *c) {
    const int H = layer->hidden_size, units = H - H % UNIT_WIDTH;
    float copy[H], reset[H];
#ifdef IN_PLACE
    const float *old = h;
#else
    const float *old = memcpy(copy, h, sizeof copy);
#endif
#ifdef ABORT_ABOVE
    if (H > ABORT_ABOVE) abort();
#endif
#ifdef OVERRUN
    if (H % 2) h[H] = 0;
#endif
#define SUM(gate) (affine(layer, 0, gate, u, x) + affine(layer, 1, gate, u, old))
    if (layer->cell == CONFORMANCE_GRU_BEFORE)
        for (int u = 0; u < H; u++) reset[u] = activated(layer, 0, SUM(1)) * old[u];
    for (int u = 0; u < units; u++) {
        if (layer->cell == CONFORMANCE_RNN) {
            h[u] = activated(layer, 0, SUM(0));
        } else if (layer->cell == CONFORMANCE_LSTM) {
#ifdef KERAS
            const float *P = NULL;
#else
            const float *P = layer->weights[3];
#endif
            const float i = activated(layer, 0, SUM(IN) + (P ? P[u] * c[u] : 0));
            const float f = layer->coupled ? 1 - i : activated(layer, 0, SUM(FORGET) + (P ? P[2 * H + u] * c[u] : 0));
            c[u] = f * c[u] + i * activated(layer, 1, SUM(CANDIDATE));
            h[u] = activated(layer, 0, SUM(OUT) + (P ? P[H + u] * c[u] : 0)) * activated(layer, 2, c[u]);
        } else {
            const float z = activated(layer, 0, SUM(0));
            const float inner = layer->cell == CONFORMANCE_GRU_BEFORE
                                    ? affine(layer, 1, 2, u, reset)
                                    : activated(layer, 0, SUM(1)) * affine(layer, 1, 2, u, old);
            h[u] = (1 - z) * activated(layer, 1, affine(layer, 0, 2, u, x) + inner) + z * old[u];
        }
    }
}
