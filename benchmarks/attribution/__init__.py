"""How often `diagnose` names planted faults. Only `scoring` imports the package under test."""
