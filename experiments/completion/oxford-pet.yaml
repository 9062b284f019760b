# The first paper's protocol: pets with generated captions, and noise on a tenth of the texts.
# fedweave completion caption experiments/completion/oxford-pet.yaml --set data=FOLDER --out experiments/completion/captions.csv
# fedweave run experiments/completion/oxford-pet.yaml --set data=FOLDER
dataset: oxford-pet
dataset-options: {split: 80-20, captions: captions.csv}
devices: 100
dirichlet-alpha: 0.1
participation: 0.1
rounds: 100
missing-rate: 0.9
missing-modalities: [image]
completion:
  method: diffusion
  hold-out: 0.3
  text-noise: 0.1
