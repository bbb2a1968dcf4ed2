"""Recurrent cells made of primitive operators, graphs that only look like them, and faults to plant."""
