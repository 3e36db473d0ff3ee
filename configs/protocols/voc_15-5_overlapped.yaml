# Pascal VOC: 15 classes, then the other 5.
# A task has every image that shows one of its classes. Give it after a method from class_inc/.
base: ../recipes/voc.yaml
scenario:
  tasks:
    - classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable,
                dog, horse, motorbike, person]
    - classes: [pottedplant, sheep, sofa, train, tvmonitor]
