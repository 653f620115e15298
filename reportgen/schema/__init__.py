"""Infer the role of every input column, validate the layout, and return a `Plan`.

`planner.build_plan` is the entry point. It runs these stages in order:

row_filter                   apply --where
multilabel                   infer the task type, and merge per-label columns
tables, arrays, matrices     plan each kind of input, with the help of
    target, layouts              the true labels, and checks for misread layouts
    predictions, column_profile  each model's prediction and score columns
runs                         find the runs and folds
keys                         match rows across tables, and group repeated ids
pooled_rows                  reject training rows, stacked copies and duplicates

If another interpretation would change a result and the data does not rule it out, inference raises
an `InputError` that names the option that resolves the ambiguity.
"""
