"""The parts of scripts/gpu-check. They need Python 3.9 and nothing else."""
