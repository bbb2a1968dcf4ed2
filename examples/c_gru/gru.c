/* A forward GRU for weights in PyTorch's convention. -DGATE_BUG reads the gate blocks in ONNX's order instead.
 *
 *   cc -O2 gru.c -o gru -lm && ./gru CASE_FOLDER...
 *
 * Reads the float32 .npy files of `conformance export --convention pytorch`, and writes Y.bin and Y_h.bin.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef GATE_BUG
enum { UPDATE, RESET, NEW };
#else
enum { RESET, UPDATE, NEW };
#endif

typedef struct {
    float *values;
    int shape[3];
} Tensor;

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(2);
    }
    return file;
}

static Tensor load(const char *folder, const char *name) {
    FILE *file = open_in(folder, name, "rb");
    Tensor tensor = {NULL, {1, 1, 1}};
    char header[512] = "", *shape = NULL;
    if (!fseek(file, 10, SEEK_SET) && fgets(header, sizeof header, file) && strstr(header, "<f4"))
        shape = strchr(header, '(');
    if (shape) sscanf(shape, "(%d, %d, %d", &tensor.shape[0], &tensor.shape[1], &tensor.shape[2]);
    size_t count = (size_t)tensor.shape[0] * tensor.shape[1] * tensor.shape[2];
    tensor.values = malloc(count * sizeof(float));
    if (!shape || !tensor.values || fread(tensor.values, sizeof(float), count, file) != count) {
        fprintf(stderr, "%s/%s is not a float32 array\n", folder, name);
        exit(2);
    }
    fclose(file);
    return tensor;
}

static float affine(Tensor weight, Tensor bias, int row, const float *x) {
    float sum = bias.values[row];
    for (int i = 0; i < weight.shape[1]; i++) sum += weight.values[row * weight.shape[1] + i] * x[i];
    return sum;
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static void run(const char *folder) {
    Tensor W = load(folder, "weights/weight_ih_l0.npy"), Wb = load(folder, "weights/bias_ih_l0.npy");
    Tensor R = load(folder, "weights/weight_hh_l0.npy"), Rb = load(folder, "weights/bias_hh_l0.npy");
    Tensor X = load(folder, "test_data_set_0/X.npy"), state = load(folder, "test_data_set_0/initial_h.npy");
    int steps = X.shape[0], batch = X.shape[1], H = R.shape[1];
    FILE *Y = open_in(folder, "test_data_set_0/Y.bin", "wb"), *Y_h = open_in(folder, "test_data_set_0/Y_h.bin", "wb");
    float next[H];
    for (int t = 0; t < steps; t++) {
        for (int n = 0; n < batch; n++) {
            float *x = X.values + (t * batch + n) * X.shape[2], *h = state.values + n * H;
            for (int u = 0; u < H; u++) {
                float r = sigmoid(affine(W, Wb, RESET * H + u, x) + affine(R, Rb, RESET * H + u, h));
                float z = sigmoid(affine(W, Wb, UPDATE * H + u, x) + affine(R, Rb, UPDATE * H + u, h));
                next[u] = (1 - z) * tanhf(affine(W, Wb, NEW * H + u, x) + r * affine(R, Rb, NEW * H + u, h)) + z * h[u];
            }
            memcpy(h, next, sizeof next);
            fwrite(h, sizeof(float), H, Y);
        }
    }
    fwrite(state.values, sizeof(float), (size_t)batch * H, Y_h);
    fclose(Y), fclose(Y_h);
    free(W.values), free(Wb.values), free(R.values), free(Rb.values), free(X.values), free(state.values);
}

int main(int count, char **folders) {
    for (int i = 1; i < count; i++) run(folders[i]);
    return 0;
}
