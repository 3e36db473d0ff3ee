base: base.yaml
strategies: [{name: lwf, weight: 1}]
