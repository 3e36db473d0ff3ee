base: base.yaml
scenario:
  joint: true
