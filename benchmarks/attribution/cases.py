from testing.cases import strange_case

__all__ = ["strange_case"]
