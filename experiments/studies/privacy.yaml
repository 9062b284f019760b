# The cost of hiding whole devices, in a fleet that is large enough for it.
experiment: ../uci-har.yaml
settings:
  devices: 2100
  rounds: 0
  personal: false
  classes: [walking, upstairs, downstairs, sitting, standing, lying]
  privacy-scores: exact
grid:
  privacy-epsilon: [8, 3, 1]
seeds: 3
