base: base.yaml
strategies: [l2]
