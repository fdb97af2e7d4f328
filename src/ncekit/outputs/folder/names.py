"""The names of a model folder's files, and the limits on their sizes."""

CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.json"
REPORT, CHECKPOINT, VOCABULARY = "report.html", "checkpoint.safetensors", "vocabulary.json"
FILES = (CONFIG, WEIGHTS, METRICS, REPORT, VOCABULARY, CHECKPOINT)
# New files gather in one folder, whose renaming to this is the moment that they take effect.
NEXT, LOCK = ".next", ".lock"
# The parts of the configuration that decide results. The weights' metadata has a copy of them.
DECISIVE = ("model", "inside", "network", "head", "vocabulary_sha256")
CLASSIFIER = "classifier"
MAX_BYTES = {CONFIG: 16 * 10**6, METRICS: 10**8, VOCABULARY: 250 * 10**6, WEIGHTS: 8 * 10**9}
