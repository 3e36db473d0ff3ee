"""The machine: devices, CUDA graphs, several processes, signals."""
