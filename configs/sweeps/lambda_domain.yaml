# Chooses λ for the domain-incremental setting, on hold-out images.
split: holdout
methods:
  - config: domain_inc/l2
    grid:
      strategies.0.weight: [0.01, 0.1, 1]
  - config: domain_inc/mas
    grid:
      strategies.0.weight: [0.001, 0.01, 0.1]
      strategies.0.max_images: [500]
  - config: domain_inc/ewc
    grid:
      strategies.0.weight: [10, 100, 1e3]
      strategies.0.max_images: [500]
  - config: domain_inc/lwf
    grid:
      strategies.0.weight: [0.1, 0.3, 1]
