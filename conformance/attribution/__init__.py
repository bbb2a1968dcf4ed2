"""From observed outputs to a diagnosis. NumPy only."""
