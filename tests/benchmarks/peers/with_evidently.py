"""Write Evidently's classification report for each model. Usage: with_evidently.py INPUT"""

import sys

import pandas as pd
from evidently import DataDefinition, Dataset, MulticlassClassification, Report
from evidently.presets import ClassificationPreset

frame = pd.read_csv(sys.argv[1])
for model in frame.columns.drop("y_true"):
    task = MulticlassClassification(target="y_true", prediction_labels=model)
    dataset = Dataset.from_pandas(frame[["y_true", model]], DataDefinition(classification=[task]))
    Report([ClassificationPreset()]).run(dataset).save_html(f"{model}.html")
