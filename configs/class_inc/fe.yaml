base: base.yaml
strategies: [fe]
