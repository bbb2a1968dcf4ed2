"""One small adapter for each runtime, and the worker processes that isolate them."""
