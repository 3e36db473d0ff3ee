base: base.yaml
strategies: [{name: ewc, weight: 1000}]
