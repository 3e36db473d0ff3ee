# Pascal VOC: 19 classes, then the last.
# A task has every image that shows one of its classes. Give it after a method from class_inc/.
base: ../recipes/voc.yaml
scenario:
  tasks:
    - classes: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable,
                dog, horse, motorbike, person, pottedplant, sheep, sofa, train]
    - classes: [tvmonitor]
