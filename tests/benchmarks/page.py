"""`make bench-page`: measure the HTML report's size, load time and input latency in Chromium."""

import statistics
import tempfile
from pathlib import Path

import reportgen
from tests.benchmarks.timing import print_header, print_row
from tests.support.browser import launch_chromium
from tests.support.report_fixtures import generate_predictions, make_class_names

# The model, class and row counts.
WORKLOADS = [(5, 1_000, 50_000), (5, 20_000, 400_000), (100, 1_000, 50_000)]
# Each script is timed from its event to the next frame. `n` is the index of the round.
_ACTIONS = {
    "Class": "document.querySelectorAll('#class-list tbody button')[n].click()",
    "Sort": "document.querySelectorAll('#class-list thead button')[n % 5].click()",
    "Zoom": "document.querySelector(n % 2 ? '#zoom-out' : '#zoom-in').click()",
    "Model": """const model = document.querySelector('[name=model]');
        model.selectedIndex = (n + 1) % model.length;
        model.dispatchEvent(new Event('input'))""",
}
_NEXT_FRAME = "await new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))"
_ROUND_COUNT = 7


def measure_load_time(page, path):
    """Open `path` in `page`, and return the milliseconds until the first frame."""
    page.goto(path.as_uri())
    return page.evaluate(f"async () => {{ {_NEXT_FRAME}; return performance.now() }}")


def measure_latency(page, action):
    """Return the median milliseconds from running the script `action` to the next frame."""
    script = f"""async n => {{
        const start = performance.now(); {action}; {_NEXT_FRAME}; return performance.now() - start
    }}"""
    return statistics.median(page.evaluate(script, n) for n in range(_ROUND_COUNT))


def main():
    print_header("Models, classes, rows", "Size", "Open", *_ACTIONS)
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        for model_count, class_count, row_count in WORKLOADS:
            accuracies = {f"run {n}": 0.85 - n / 500 for n in range(model_count)}
            report = reportgen.compare(
                *generate_predictions(make_class_names(class_count), accuracies, row_count)
            )
            (path,) = report.save(Path(directory) / "report.html")
            load_time = statistics.median(
                measure_load_time(browser.new_page(), path) for _ in range(3)
            )
            measure_load_time(page := browser.new_page(), path)
            page.locator("#explore").scroll_into_view_if_needed()
            durations = [
                load_time,
                *(measure_latency(page, action) for action in _ACTIONS.values()),
            ]
            size = f"{path.stat().st_size / 1e6:.1f} MB"
            workload = f"{model_count}, {class_count:,}, {row_count:,}"
            print_row(workload, size, *(f"{duration:,.0f} ms" for duration in durations))


if __name__ == "__main__":
    main()
