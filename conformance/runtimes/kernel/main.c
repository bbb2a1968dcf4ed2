/* Runs a kernel on the test vectors, and prints the results for `conformance run --outputs`.
 *
 * It needs no heap, no files and no printing of floats. If the board has no puts, define CONFORMANCE_PUTS(line) to
 * send a line and a newline. If the firmware has its own main, compile this with -Dmain=conformance_main and call that.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "conformance_vectors.h"

#ifndef CONFORMANCE_PUTS
#define CONFORMANCE_PUTS(line) (puts(line), fflush(stdout))
#endif

enum { VALUES_PER_LINE = 6 };

CONFORMANCE_ALIGNED static float x[CONFORMANCE_LARGEST_SIZE];
CONFORMANCE_ALIGNED static float h[CONFORMANCE_LARGEST_SIZE];
CONFORMANCE_ALIGNED static float c[CONFORMANCE_LARGEST_SIZE];

/* Each line has a checksum, so that a damaged one is never taken for a wrong result. */
static void print_line(int number, const char *text) {
    char line[112];
    unsigned sum = 0;
    int length = snprintf(line, sizeof line, "@cf %d %s", number, text);
    for (int i = 0; i < length; i++) sum = (sum * 31u + (unsigned char)line[i]) & 0xffffu;
    snprintf(line + length, sizeof line - (size_t)length, "*%04x", sum);
    CONFORMANCE_PUTS(line);
}

/* Prints the bits of each value. `printed` counts the values of this case. */
static void print_values(int number, long *printed, const float *values, int count) {
    for (int start = 0; start < count; start += VALUES_PER_LINE) {
        char text[80];
        int length = snprintf(text, sizeof text, "%ld ", *printed);
        for (int i = start; i < count && i < start + VALUES_PER_LINE; i++, ++*printed) {
            uint32_t bits;
            memcpy(&bits, values + i, sizeof bits);
            length += snprintf(text + length, sizeof text - (size_t)length, "%08lx", (unsigned long)bits);
        }
        print_line(number, text);
    }
}

static void run_case(int number, const conformance_case *test) {
    const conformance_layer *layer = &test->layer;
    const size_t inputs = (size_t)layer->input_size, units = (size_t)layer->hidden_size;
    long printed = 0;
    print_line(number, test->title);
    if (!conformance_accepts(layer)) {
        print_line(number, "declined");
        return;
    }
    for (int row = 0; row < test->rows; row++) {
        memcpy(h, test->h + row * units, units * sizeof(float));
        if (test->c) memcpy(c, test->c + row * units, units * sizeof(float));
        for (int step = 0; step < test->steps; step++) {
            memcpy(x, test->x + ((size_t)step * test->rows + row) * inputs, inputs * sizeof(float));
            conformance_step(layer, x, h, test->c ? c : NULL);
            print_values(number, &printed, h, layer->hidden_size);
        }
        if (test->c) print_values(number, &printed, c, layer->hidden_size);
    }
}

int main(void) {
    const int count = (int)(sizeof conformance_cases / sizeof conformance_cases[0]);
    for (int i = 0; i < count; i++) run_case(i + 1, &conformance_cases[i]);
    return 0;
}
