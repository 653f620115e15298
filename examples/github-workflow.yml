# Copy to .github/workflows/model-review.yml, and put in reportgen's address and a commit of it.
name: Model review

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: model-review-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"

      # The address stands here, since pull requests from forks get no variables or secrets.
      - name: Install reportgen
        run: |
          sudo apt-get update
          sudo apt-get install -y libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0
          pip install git+https://github.com/OWNER/reportgen@COMMIT

      # Write old.csv and new.csv here, or fetch them.

      - name: Compare
        run: >
          reportgen old.csv new.csv --reference old --max-drop macro_f1=0.01
          -o report.html -o report.pdf -o report.md -o report.json

      # A failed gate fails the step above, but the reports are still written.
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        run: cat report.md >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the reports
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        uses: actions/upload-artifact@v7
        with:
          name: model-review
          path: report.*

      # Pull requests from forks get a token that cannot comment. If another workflow comments too,
      # leave out the last two flags, or this one would replace its comment.
      - name: Comment
        if: ${{ !cancelled() && hashFiles('report.md') != '' && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file report.md --edit-last --create-if-none
