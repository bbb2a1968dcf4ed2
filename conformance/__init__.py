"""A conformance suite for recurrent models that names the convention behind every mismatch."""
