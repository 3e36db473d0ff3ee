base: base.yaml
strategies: [mas]
