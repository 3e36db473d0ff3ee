base: base.yaml
strategies: [{name: replay, size: 32}]
