"""The families of linear attention and of the causal convolution."""
