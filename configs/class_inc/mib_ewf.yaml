base: base.yaml
strategies: [mib, ewf]
