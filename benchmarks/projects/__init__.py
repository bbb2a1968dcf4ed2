"""What a passing run of a project costs."""
