"""A hand-written GRU disagrees with cuDNN by about 1e-3. Is that rounding? Run this file to find out."""

import numpy as np

import conformance

# cuDNN's flat buffer for one input and one unit: three input weights, three recurrent weights and six biases.
buffer = np.array([0.03, -0.08, 0.09, -0.05, 0.07, 0.04, 0.06, -0.04, 0.08, 0.02, -0.03, 0.05], np.float32)
x = np.array([0.1, -0.07], np.float32).reshape(2, 1, 1)


def my_gru(buffer, x):
    """Takes the gates for update, reset, candidate. cuDNN stores reset, update, candidate."""
    w, r, wb, rb = buffer.reshape(4, 3)
    h, outputs = np.zeros((1, 1), np.float32), []
    for step in x:
        update, reset = (1 / (1 + np.exp(-(w[g] * step + wb[g] + r[g] * h + rb[g]))) for g in (0, 1))
        candidate = np.tanh(w[2] * step + wb[2] + reset * (r[2] * h + rb[2]))
        h = (1 - update) * candidate + update * h
        outputs.append(h)
    return np.stack(outputs)


print(conformance.diagnose(buffer, x, my_gru(buffer, x), convention="cudnn", cell="gru", hidden_size=1, input_size=1))
