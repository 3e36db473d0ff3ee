# What `cisseg demo` runs on the street scenes that it generates.
base: bdd_quick.yaml
scenario:
  datasets: [{name: cityscapes, title: generated streets}]
  height: null
# Every class shows in every task. Under the paper's split, CIL too forgets what never reappears.
scenario.tasks.1.containing: null
model:
  zero_init: false
train:
  epochs: 14
  batch_size: 4
  crop: [64, 128]
  lr: 1e-2
  holdout_every: 7
