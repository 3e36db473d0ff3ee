# Chooses λ for MiB and PLOP, on hold-out images of the mixed scenario.
split: holdout
methods:
  - config: mixed/mib
    grid:
      strategies.0.weight: [1, 10, 100]
  - config: mixed/plop
    grid:
      strategies.0.weight: [0.001, 0.01, 0.1]
