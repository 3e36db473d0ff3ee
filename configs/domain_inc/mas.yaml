base: base.yaml
strategies: [{name: mas, weight: 0.01}]
