/* What conformance needs of a recurrent kernel: define the two functions at the end. */
#ifndef CONFORMANCE_KERNEL_H
#define CONFORMANCE_KERNEL_H
#ifdef __cplusplus
extern "C" {
#endif

/* A GRU applies its reset gate before the recurrent product, R(r * h), or after it as in PyTorch, r * (R h + Rb). */
enum { CONFORMANCE_RNN, CONFORMANCE_GRU_BEFORE, CONFORMANCE_GRU_AFTER, CONFORMANCE_LSTM };

typedef struct {
    const char *name; /* as in ONNX: "Sigmoid", "Tanh", "Relu", "HardSigmoid"... NULL if the cell has fewer */
    float alpha, beta;
} conformance_activation;

typedef struct {
    int cell; /* one of the four above */
    int input_size, hidden_size;
    /* The arrays that `conformance conventions NAME` lists for this cell, in that order, each row by row. A flat
     * convention has one. Biases are always there; peepholes are NULL if the layer has none. */
    const float *const *weights;
    /* 1 for sigmoid and tanh, with no peepholes, clip or coupled gates. If you take only those, ignore the rest. */
    int is_plain;
    conformance_activation activations[3]; /* of the gates, the candidate and an LSTM's output; an RNN has one */
    float clip;                            /* limits the input of each gate and of the candidate; 0 for none */
    int coupled;                           /* the forget gate is 1 - i */
} conformance_layer;

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* Return 0 to decline a layer: it is then reported as not supported. Called before the layer's first step. */
int conformance_accepts(const conformance_layer *layer);

/* Compute one step of one sequence. x has input_size values. h, and an LSTM's c, have hidden_size values: the old
 * state on entry and the new one on return. For other cells c is NULL. Every array is aligned to 32 bytes. */
void conformance_step(const conformance_layer *layer, const float *x, float *h, float *c);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
