# ADE20K's published recipe is VOC's with twice the epochs.
# The protocols named ade20k_* add their tasks to this.
base: voc.yaml
scenario:
  datasets: [ade20k]
train:
  epochs: 60
