# FedMultimodal's protocol with the defaults, on both inputs and from both starts.
experiment: ../uci-har.yaml
grid:
  dataset-options.matched: [false, true]
  start: [random, closed-form]
seeds: 3
