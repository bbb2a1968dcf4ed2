"""Conditions on a case, as boundaries find them, findings are seen under them and known deviations state them."""
