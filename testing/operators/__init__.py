"""Models of linear attention and of causal convolutions, and ports of them that share no code with the package."""
