base: base.yaml
strategies: [{name: lwf, weight: 1}, {name: replay, size: 32}]
