# BDD100K → KITTI, for the domain-incremental and mixed protocols, with bdd_pretrained's recipe.
base: bdd_pretrained.yaml
scenario:
  # KITTI has only 135 training frames, so an epoch shows each several times.
  datasets: [bdd100k, {name: kitti, repeat: 12}]
