base: base.yaml
strategies: [ft]
