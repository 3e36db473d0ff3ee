# A benchmark that follows sets a model of its own: give models/dinov2_small again after it.
base: [base.yaml, ../models/dinov2_small.yaml]
strategies: [ledger]
