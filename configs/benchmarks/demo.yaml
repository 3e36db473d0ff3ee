# What `cisseg demo` runs on the street scenes that it generates.
base: bdd_quick.yaml
scenario:
  datasets: [{name: cityscapes, title: generated streets}]
  height: null
# Every class shows in every task. Under the paper's split, CIL too forgets what never reappears.
scenario.tasks.1.containing: null
model:
  name: cisseg.demo.unet:SmallUNet
train:
  epochs: 10
  batch_size: 4
  crop: [64, 128]
  lr: 1e-2
  # Every method goes on at this rate. Without it, FT would take the paper's fortieth.
  later: {lr: 1e-2}
