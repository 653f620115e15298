"""Turn classifiers' predictions into a comparison report.

report = reportgen.compare(y_true, {"forest": y_forest, "boosted": y_boosted})
report.save("report.html", "report.pdf")
"""

from reportgen.errors import InputError
from reportgen.version import VERSION as __version__  # noqa: N811

# Lazy, so that `import reportgen` loads neither Polars nor numpy.
lazy from reportgen.api import History, Report, compare

__all__ = ["History", "InputError", "Report", "__version__", "compare"]
