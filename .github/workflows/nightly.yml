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

  survey:
    name: ${{ matrix.extra }}
    strategy:
      fail-fast: false
      matrix:
        extra: [onnx-reference, openvino, tract, opencv, mnn, onnxruntime-web, iree, emx, litert, ncnn, webgpu, keras]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      EXTRA: ${{ matrix.extra }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install a software Vulkan driver, newer than Ubuntu's
        if: ${{ matrix.extra == 'webgpu' }}
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq libvulkan1
          "$CONDA/bin/conda" create --quiet --yes --prefix "$RUNNER_TEMP/mesa" --override-channels --channel conda-forge "mesa-lavapipe>=26"
          echo "VK_ICD_FILENAMES=$RUNNER_TEMP/mesa/share/vulkan/icd.d/lvp_icd.x86_64.json" >> "$GITHUB_ENV"
          echo "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1" >> "$GITHUB_ENV"
      - name: Run the suite on the newest release
        run: make survey
      - uses: actions/upload-artifact@v6
        with:
          name: reports-${{ matrix.extra }}
          path: reports

  lowest:
    name: lowest versions
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Run the tests at the lowest versions that are allowed
        run: make lowest

  page:
    needs: [suite, survey]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v6
        with:
          pattern: reports-*
          path: reports
      - name: Merge the reports into one page
        run: |
          make page
          cat reports/index.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-pages-artifact@v4
        with:
          path: reports

  # Set the repository variable PUBLISH_PAGE to put the page on GitHub Pages. Without it, the page is an artifact.
  publish:
    needs: page
    if: ${{ !cancelled() && needs.page.result == 'success' && vars.PUBLISH_PAGE }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
