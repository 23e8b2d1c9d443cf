"""The parts of installer/gpu-check. Those that `run` imports need only the standard library."""
