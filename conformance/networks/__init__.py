"""The torch modules that are exported and run natively."""
