"""Write the baseline report with scikit-learn and Matplotlib. Usage: script.py INPUT OUTPUT"""

import base64
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import classification_report, confusion_matrix

input_path, output_path = sys.argv[1], Path(sys.argv[2])
frame = pd.read_csv(input_path)
classes = pd.Index(sorted(frame["y_true"].unique()))
codes = {column: classes.get_indexer(frame[column]) for column in frame}
truth, labels = codes.pop("y_true"), np.arange(len(classes))

html_fragments = ["<h1>Model comparison</h1>"]
for model, predicted in codes.items():
    matrix = confusion_matrix(truth, predicted, labels=labels, normalize="true")
    figure = Figure(figsize=(6, 5), layout="tight")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(matrix, vmin=0, vmax=1, cmap="Blues"))
    if len(classes) <= 30:
        axes.set_xticks(labels, classes, rotation=45)
        axes.set_yticks(labels, classes)
        for (row, column), proportion in np.ndenumerate(matrix):
            axes.text(column, row, f"{proportion:.2f}", ha="center", va="center")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    text = classification_report(truth, predicted, labels=labels, target_names=classes)
    image = base64.b64encode(png.getvalue()).decode()
    html_fragments.append(
        f'<h2>{model}</h2><img src="data:image/png;base64,{image}"><pre>{text}</pre>'
    )

if output_path.suffix == ".pdf":
    from weasyprint import HTML

    HTML(string="".join(html_fragments)).write_pdf(output_path)
else:
    output_path.write_text("".join(html_fragments), encoding="utf-8")
