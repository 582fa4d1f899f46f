# Without an 'api' line this is the format that Spack reads both before and after its version 1.
repo:
  namespace: lockstep
