# CamVid with 11 classes, in SegNet's layout. Give it after a method from class_inc/.
scenario:
  datasets:
    - name: folder
      title: camvid
      root: CamVid
      splits:
        train: {images: train, masks: trainannot}
        val: {images: val, masks: valannot}
      classes: [sky, building, pole, road, sidewalk, tree, sign, fence, car, pedestrian, bicyclist]
      ignore: 11
  tasks:
    - classes: [sky, building, road, sidewalk, tree]
    - classes: [pole, sign, fence]
    - classes: [car, pedestrian, bicyclist]
train:
  crop: [352, 480]
