# Mosaic with one part taken out at a time.
seeds: [1]
methods:
  - config: [class_inc/mosaic, benchmarks/bdd_quick]
  - config: [domain_inc/mosaic, benchmarks/bdd_kitti_quick]
  - config: [mixed/mosaic, benchmarks/bdd_kitti_quick]
grid:
  strategies.0:
    - {name: mosaic}
    - {name: mosaic, calibrate: false}
    - {name: mosaic, balance: 0, new_weight: 1}
    - {name: mosaic, size: 0}
    - {name: mosaic, selection: random}
    - {name: mosaic, splice: false, jitter: 0}
    - {name: mosaic, paste: 0}
    - {name: mosaic, domain_lr_scale: 1}
