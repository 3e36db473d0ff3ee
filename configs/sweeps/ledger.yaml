# Ledger on the five small benchmarks of docs/ledger.md.
configs: [models/dinov2_small]
methods:
  - config: [class_inc/ledger, benchmarks/bdd_pretrained]
    grid: &small_images
      model.enlarge: [2]
  - config: [domain_inc/ledger, benchmarks/bdd_kitti_pretrained]
    grid: *small_images
  - config: [mixed/ledger, benchmarks/bdd_kitti_pretrained]
    grid: *small_images
  - config: [class_inc/ledger, benchmarks/ccp_pretrained]
    grid: &whole_photographs
      scenario.height: [null]
      train.crop: [[224, 140]]
  - config: [class_inc/ledger, benchmarks/ccp_pretrained, protocols/ccp_10-1_overlapped]
    grid: *whole_photographs
