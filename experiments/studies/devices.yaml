# Yin et al.: small fleets.
experiment: ../uci-har-matched.yaml
settings: {start: random, rounds: 40, participation: 0.3, partition: dirichlet}
grid:
  devices: [10, 50]
  strategy: [fedavg, fedprox, fedrs, fedopt, fedmac]
seeds: 2
