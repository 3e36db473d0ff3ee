base: base.yaml
strategies: [dkd]
