# Chooses λ for bdd_kitti_pretrained, on hold-out images, with half of the steps on KITTI.
configs: [benchmarks/bdd_kitti_pretrained]
split: holdout
grid:
  train.later.epochs: [1]
methods:
  - config: domain_inc/l2
    grid: {strategies.0.weight: [1e-4, 0.001, 0.01, 0.1]}
  - config: domain_inc/mas
    grid: {strategies.0.weight: [0.001, 0.01, 0.1], strategies.0.max_images: [500]}
  - config: domain_inc/ewc
    grid: {strategies.0.weight: [10, 100, 1e3, 1e4], strategies.0.max_images: [500]}
  - config: domain_inc/lwf
    grid: {strategies.0.weight: [0.3, 1, 3]}
