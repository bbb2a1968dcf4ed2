name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    name: ${{ matrix.provider }}
    strategy:
      fail-fast: false
      matrix:
        # Set the repository variable GPU_RUNNER to the label of a runner with an NVIDIA GPU to test CUDA too.
        provider: ${{ fromJSON(vars.GPU_RUNNER && '["cpu", "cuda"]' || '["cpu"]') }}
    runs-on: ${{ matrix.provider == 'cuda' && vars.GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 60
    env:
      PROVIDER: ${{ matrix.provider }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Fetch the last report
        uses: actions/cache/restore@v5
        with:
          path: baseline
          key: baseline-${{ matrix.provider }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: baseline-${{ matrix.provider }}-
      - name: Run the suite and the fuzzer against the newest releases
        run: make nightly
      - name: Publish the summary
        if: ${{ !cancelled() }}
        run: |
          if [ -f reports/summary.md ]; then cat reports/summary.md; else echo "The suite did not run on $PROVIDER."; fi >> "$GITHUB_STEP_SUMMARY"
          if [ -f reports/report.json ]; then mkdir -p baseline && cp reports/report.json baseline/; fi
      - name: Keep the report for the next run
        if: ${{ !cancelled() && hashFiles('reports/report.json') != '' }}
        uses: actions/cache/save@v5
        with:
          path: baseline
          key: baseline-${{ matrix.provider }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Publish the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: reports-${{ matrix.provider }}
          path: reports
