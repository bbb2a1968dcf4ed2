"""Users' tensors and weights, in and out."""
