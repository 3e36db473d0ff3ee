# The paper's Table III, and Mosaic, on bdd_kitti_pretrained. λ is from lambda_domain_pretrained.
configs: [benchmarks/bdd_kitti_pretrained]
methods:
  - domain_inc/joint
  - domain_inc/ft
  - domain_inc/fe
  - config: domain_inc/l2
    grid: {strategies.0.weight: [0.001]}
  - config: domain_inc/mas
    grid: {strategies.0.weight: [0.01], strategies.0.max_images: [500]}
  - config: domain_inc/ewc
    grid: {strategies.0.weight: [1000], strategies.0.max_images: [500]}
  - domain_inc/lwf
  - domain_inc/replay32
  - domain_inc/replay64
  - domain_inc/lwf_replay
  - domain_inc/mosaic
