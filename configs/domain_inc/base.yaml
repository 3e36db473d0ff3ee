# The paper's domain-incremental protocol: Tables I and III. Each dataset is a task.
base: ../paper.yaml
scenario:
  datasets: [bdd100k, cityscapes]
train:
  batch_size: 16
