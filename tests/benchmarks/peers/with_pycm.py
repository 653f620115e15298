"""Write pycm's HTML report, which has no chart, for each model. Usage: with_pycm.py INPUT"""

import csv
import sys
from pathlib import Path

from pycm import ConfusionMatrix

with Path(sys.argv[1]).open(encoding="utf-8") as file:
    columns = {name: values for name, *values in zip(*csv.reader(file), strict=True)}
truth = columns.pop("y_true")
for model, predicted in columns.items():
    ConfusionMatrix(truth, predicted).save_html(model)
