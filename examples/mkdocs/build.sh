#!/bin/sh
# A report for each of three releases, their history, and the site, which lands in site/.
set -eu
cd "$(dirname "$0")"

# A failed gate (status 3) must still reach the history page, so it is reported at the end.
gate_status=0

release() {
  name=$1 && shift
  reportgen ../digits.csv --quiet "$@" \
    -o "docs/reports/$name.html" -o "docs/reports/$name.pdf" -o "docs/reports/$name.json" || {
    gate_status=$?
    [ "$gate_status" -eq 3 ] || exit "$gate_status"
  }
}
release v1 --title "Naive Bayes" --pred v1=naive_bayes
release v2 --title "Logistic regression" --pred v1=naive_bayes --pred v2=logistic \
  --reference v1 --max-drop macro_f1=0.02
release v3 --title "Random forest" --pred v2=logistic --pred v3=forest \
  --reference v2 --max-drop macro_f1=0.02

reportgen --history docs/reports --title "Releases" -o docs/reports/index.html -o docs/releases.md
mkdocs build --strict
exit "$gate_status"
