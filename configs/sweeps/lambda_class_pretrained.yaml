# Chooses λ for bdd_pretrained, on hold-out images.
configs: [benchmarks/bdd_pretrained]
split: holdout
methods:
  - config: class_inc/l2
    grid: {strategies.0.weight: [0.01, 1, 100, 1e4]}
  - config: class_inc/mas
    grid: {strategies.0.weight: [0.1, 10, 1e3, 1e5], strategies.0.max_images: [100]}
  - config: class_inc/ewc
    grid: {strategies.0.weight: [1e3, 1e5, 1e7], strategies.0.max_images: [100]}
  - config: class_inc/lwf
    grid: {strategies.0.weight: [0.9, 3, 9]}
