"""How often `diagnose` names planted faults."""
