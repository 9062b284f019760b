# Yin et al.: masking against completion on Oxford Pet. The experiment file says how to make
# its captions. `python -m benchmarks.completion_study` is the fuller comparison.
experiment: ../completion/oxford-pet.yaml
grid:
  missing-rate: [0.1, 0.2, 0.3, 0.4, 0.5]
  completion.method: [mask, diffusion]
seeds: 3
