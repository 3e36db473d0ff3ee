base: base.yaml
strategies: [cil]
