"""The names in a run folder. `docs/runs.md` says what each holds."""

SETTINGS = "settings.yaml"
METRICS = "metrics.jsonl"
MODEL_FILE = "model.safetensors"
PERSONAL_FILE = "personal.safetensors"  # beside the model, on a device or from `fedweave adapt`
SUMMARY = "summary.json"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"
FIRST_MODEL = "first-model.json"
DELIVERED = "delivered.json"
LOCK = ".lock"
FOLDS = "folds"
