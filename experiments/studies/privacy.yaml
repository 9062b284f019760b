# The cost of device-level differential privacy, for a small fleet and a large one.
experiment: ../uci-har.yaml
settings: {rounds: 20}
variants:
  no privacy: {}
  epsilon 8: {privacy-epsilon: 8}
  epsilon 3: {privacy-epsilon: 3}
  epsilon 1: {privacy-epsilon: 1}
grid:
  devices: [105, 2100]
seeds: 3
