"""A team's own models, as cases like any other.

`project_file` reads `conformance.toml`, and `case` makes cases of its entries: one for each batch of samples. A case's
golden holds the float64 outputs and the model's `interface`, so that a run imports torch only to run torch. When a
check fails, `blame` finds out whose fault that is, with the diagnoses that `conformance diagnose` makes.
"""
