base: base.yaml
strategies: [{name: replay, size: 64}]
