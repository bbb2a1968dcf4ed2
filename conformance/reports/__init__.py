"""Views of a run or a diagnosis: terminal, JSON, JUnit, Markdown and HTML."""
