"""The catalogue, the golden store, the runner and known deviations."""
