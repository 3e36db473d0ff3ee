base: base.yaml
strategies: [ewc]
