base: base.yaml
strategies: [lwf]
