# Pascal VOC 2012, 15 classes and then 5. Give it after a method from class_inc/.
# VOC's background is an ordinary class of the first task here, and pixels of later classes are
# unlabelled rather than background, so scores are not comparable with MiB's or PLOP's papers.
scenario:
  datasets:
    - name: folder
      title: voc
      root: VOCdevkit/VOC2012
      splits:
        train: {images: JPEGImages, masks: SegmentationClass, list: ImageSets/Segmentation/train.txt}
        val: {images: JPEGImages, masks: SegmentationClass, list: ImageSets/Segmentation/val.txt}
      classes: [background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow,
                diningtable, dog, horse, motorbike, person, pottedplant, sheep, sofa, train, tvmonitor]
  tasks:
    - classes: [background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow,
                diningtable, dog, horse, motorbike, person]
    - classes: [pottedplant, sheep, sofa, train, tvmonitor]
      containing: [pottedplant, sheep, sofa, train, tvmonitor]
train:
  crop: [384, 384]
