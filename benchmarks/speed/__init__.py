"""Speed and memory, each as a ratio to a yardstick that runs on the same machine."""
