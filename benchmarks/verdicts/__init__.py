"""Whether `diagnose` passes or names what it should not, or blames what is sound."""
