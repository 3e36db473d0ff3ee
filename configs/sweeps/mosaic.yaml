# Mosaic and its closest rivals on the quick benchmarks, at equal steps and with paired seeds.
seeds: [0, 1, 2]
methods:
  - config: [class_inc/mosaic, benchmarks/bdd_quick]
  - config: [class_inc/cil_replay, benchmarks/bdd_quick]
    grid:
      strategies.1.extra_steps: [false]
  - config: [domain_inc/mosaic, benchmarks/bdd_kitti_quick]
  - config: [domain_inc/replay32, benchmarks/bdd_kitti_quick]
    grid:
      strategies.0.extra_steps: [false]
  - config: [domain_inc/lwf_replay, benchmarks/bdd_kitti_quick]
    grid:
      strategies.1.extra_steps: [false]
  - config: [mixed/mosaic, benchmarks/bdd_kitti_quick]
  - config: [mixed/cil, benchmarks/bdd_kitti_quick]
