"""The search for the changes, and the arithmetic, that reproduce what was observed. `search.py` has the algorithm."""
