"""Weighing the fits that a search finds: which may be named, and which are one function."""
