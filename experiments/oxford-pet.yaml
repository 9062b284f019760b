# Photographs of 37 breeds, on the official test list.
# fedweave run experiments/oxford-pet.yaml --set data=FOLDER
dataset: oxford-pet
devices: 20
dirichlet-alpha: 0.1
