base: base.yaml
strategies: [mosaic]
