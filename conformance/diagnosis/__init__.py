"""A user's own model: locate the fault, attribute it, repair it, convert its weights."""
