base: base.yaml
strategies: [{name: l2, weight: 0.01}]
