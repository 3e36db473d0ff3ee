# BDD100K → KITTI, for the domain-incremental and mixed protocols, with bdd_pretrained's recipe.
base: bdd_pretrained.yaml
scenario:
  # KITTI has only 135 training frames, so an epoch shows each several times.
  datasets: [bdd100k, {name: kitti, repeat: 12}]
train:
  # Every method, FT too, learns KITTI at the full rate and with BatchNorm free. At the paper's 1/40,
  # a task this short forgets too little to tell methods apart.
  later:
    lr: 2e-3
