# The paper's class-incremental protocol: Fig. 2 and Table II.
base: ../paper.yaml
scenario:
  datasets: [cityscapes]
  tasks:
    - name: S1
      classes: [road, sidewalk, building, wall, vegetation, terrain, sky]
    - name: S2
      classes: [truck, bus, train, motorcycle, bicycle]
      containing: [truck, bus, motorcycle]
    - name: S3
      classes: [fence, pole, traffic light, traffic sign, person, rider, car]
train:
  batch_size: 6
