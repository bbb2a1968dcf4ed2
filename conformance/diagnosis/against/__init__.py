"""Accounting for the tensors of a model and of its source that are not recurrent weights."""
