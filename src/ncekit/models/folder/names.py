"""What a model folder holds."""

FORMAT = 1
CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.json"
REPORT, CHECKPOINT, VOCABULARY = "report.html", "checkpoint.safetensors", "vocabulary.json"
# New files gather in one folder, whose renaming to this is the moment that they take effect.
NEXT, LOCK = ".next", ".lock"
CLASSIFIER = "classifier"
MAX_BYTES = {CONFIG: 16 * 10**6, METRICS: 10**8, VOCABULARY: 250 * 10**6, WEIGHTS: 8 * 10**9}
