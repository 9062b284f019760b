# Yin et al.: label skew from strong to mild.
experiment: ../uci-har-matched.yaml
settings: {start: random, rounds: 100}
grid:
  dirichlet-alpha: [0.1, 0.3, 0.5, 0.7, 1.0]
  strategy: [fedavg, fedmac]
seeds: 2
