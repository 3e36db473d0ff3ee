base: base.yaml
strategies: [{name: mas, weight: 1}]
