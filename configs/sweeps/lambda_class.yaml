# Chooses λ for the class-incremental setting, on hold-out images.
split: holdout
methods:
  - config: class_inc/l2
    grid:
      strategies.0.weight: [0.01, 1, 100]
  - config: class_inc/mas
    grid:
      strategies.0.weight: [0.001, 0.1, 10]
      strategies.0.max_images: [500]
  - config: class_inc/ewc
    grid:
      strategies.0.weight: [10, 1e3, 1e5]
      strategies.0.max_images: [500]
  - config: class_inc/lwf
    grid:
      strategies.0.weight: [1, 3, 10]
