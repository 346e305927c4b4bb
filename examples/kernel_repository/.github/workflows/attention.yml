name: attention

on: pull_request

permissions:
  contents: read

jobs:
  attention:
    runs-on: ubuntu-latest # for a GPU kernel, name a runner that has a GPU, and drop --device cpu
    env:
      BASE: origin/${{ github.base_ref }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # --against needs the base branch
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        # Set the repository variable ATTNBENCH to where you get it from, such as git+https://HOST/attnbench.git.
        run: pip install --editable . pytest "${{ vars.ATTNBENCH }}"
      - name: Check
        run: python -m pytest tests
      - name: Compare with the base branch
        run: >
          attnbench compare --backend bench/tiled.py --shapes bench/shapes.csv --device cpu
          --against "$BASE" --threshold 25 --strict --out results.csv --markdown comment.md
      - name: Show the verdict
        if: always() && hashFiles('comment.md') != ''
        run: cat comment.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: attnbench
          path: results.*
