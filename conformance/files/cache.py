"""Where results that are slow to make are kept: exports, and the outputs of large cases."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("CONFORMANCE_CACHE"):
        return Path(chosen)
    import platformdirs  # a run of small cases needs no cache

    return platformdirs.user_cache_path("rnn-conformance", appauthor=False, opinion=False)
