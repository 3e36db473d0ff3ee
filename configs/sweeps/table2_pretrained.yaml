# The paper's Table II, and Mosaic, on bdd_pretrained. λ is from lambda_class_pretrained.
configs: [benchmarks/bdd_pretrained]
methods:
  - class_inc/joint
  - class_inc/ft
  - class_inc/fe
  - config: class_inc/l2
    grid: {strategies.0.weight: [100]}
  - config: class_inc/mas
    grid: {strategies.0.weight: [1000], strategies.0.max_images: [500]}
  - config: class_inc/ewc
    grid: {strategies.0.weight: [1e5], strategies.0.max_images: [500]}
  - class_inc/cil
  - config: class_inc/lwf
    grid: {strategies.0.weight: [3]}
  - class_inc/cil_replay
  - class_inc/replay32
  - class_inc/replay64
  - class_inc/mosaic
