# Mosaic and its closest rivals on the quick benchmarks, at equal steps and with paired seeds.
# Mosaic calibrates, so each rival runs both without and with calibration.
seeds: [0, 1, 2]
methods:
  - config: [class_inc/mosaic, benchmarks/bdd_quick]
  - config: [class_inc/joint, benchmarks/bdd_quick]
    grid:
      strategies: [[], [calibrate]]
  - config: [class_inc/cil_replay, benchmarks/bdd_quick]
    grid:
      strategies:
        - [cil, {name: replay, extra_steps: false}]
        - [cil, {name: replay, extra_steps: false}, calibrate]
  - config: [domain_inc/mosaic, benchmarks/bdd_kitti_quick]
  - config: [domain_inc/replay32, benchmarks/bdd_kitti_quick]
    grid:
      strategies:
        - [{name: replay, extra_steps: false}]
        - [{name: replay, extra_steps: false}, calibrate]
  - config: [domain_inc/lwf_replay, benchmarks/bdd_kitti_quick]
    grid:
      strategies:
        - [{name: lwf, weight: 1}, {name: replay, extra_steps: false}]
        - [{name: lwf, weight: 1}, {name: replay, extra_steps: false}, calibrate]
  - config: [mixed/mosaic, benchmarks/bdd_kitti_quick]
  - config: [mixed/cil, benchmarks/bdd_kitti_quick]
    grid:
      strategies: [[cil], [cil, calibrate]]
