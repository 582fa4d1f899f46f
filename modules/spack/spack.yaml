# Builds this checkout, as it is, with all that it needs. For GPUs, change the spec to, say,
# lockstep@main +cuda cuda_arch=90.
spack:
  repos:
    - $env
  specs:
    - lockstep@main
  develop:
    lockstep:
      spec: lockstep@=main
      path: $env/../..
  packages:
    all:
      providers:
        mpi: [openmpi]
  concretizer:
    unify: true
  view: true
