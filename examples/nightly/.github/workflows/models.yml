# Checks the models of conformance.toml every night, on the newest release of each runtime.
# Your requirements.txt has to install conformance, and whatever your modules import.
name: models

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --upgrade -r requirements.txt
      - name: Fetch the last good report
        uses: actions/cache@v5
        with:
          path: baseline
          key: baseline-${{ github.run_id }}
          restore-keys: baseline-
      - name: Check the models
        run: |
          if [ -f baseline/report.json ]; then baseline="--baseline baseline/report.json"; fi
          conformance run $baseline --json reports/report.json --markdown reports/summary.md --html reports/report.html
          mkdir -p baseline && cp reports/report.json baseline/
      - name: Publish the summary
        if: ${{ !cancelled() }}
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports
