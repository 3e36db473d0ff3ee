base: base.yaml
strategies: [cil, {name: replay, size: 32}]
