"""Size limits. Input that exceeds one is rejected. The row count is unlimited."""

MAX_CLASSES = 50_000
MAX_COLUMNS = 200_000
MAX_MODELS = 100
MAX_RUNS = 100  # per model
MAX_SLICE_VALUES = 1_000
MAX_LABEL_LENGTH = 1_000
MAX_LINE_BYTES = 32_000_000  # per line of a text file
MAX_LABEL_PAIRS = 10_000_000  # (true, predicted) pairs that occur together in some row
MAX_MASKS = 5_000_000
MAX_MASK_BYTES = 4_000_000_000
MAX_REMOTE_CELLS = 5_000_000
MAX_EXACT_REMOTE_ROWS = MAX_REMOTE_CELLS  # above this, Spark and DuckDB bin the scores
MAX_INDIVIDUALLY_GATED_CLASSES = 1_000
MAX_INTEGER_OPTION = 1_000_000_000
MAX_LOGO_BYTES = 1_000_000

# Examples that exceed these limits are truncated instead.
MAX_EXAMPLE_ROWS = 2_000
MAX_THUMBNAILS = 300
MAX_EXAMPLE_LENGTH = 500
