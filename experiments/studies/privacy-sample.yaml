# The cost of hiding single samples. Each of the 21 training subjects is a device.
settings:
  dataset: uci-har
  personal: false
  classes: [walking, upstairs, downstairs, sitting, standing, lying]
  privacy-unit: sample
  privacy-scores: exact
grid:
  privacy-epsilon: [8, 3, 1]
seeds: 3
