base: base.yaml
strategies: [mib]
