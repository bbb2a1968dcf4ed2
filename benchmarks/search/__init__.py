"""How long a diagnosis takes on deep and long models, and on small ones where nothing fits."""
