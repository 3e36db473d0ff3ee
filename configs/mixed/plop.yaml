base: base.yaml
strategies: [plop]
