"""The parts of compare.py, which measures Lockstep beside its peers."""
