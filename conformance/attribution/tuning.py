"""The unit of budgets."""

BUDGET = 6e6
UNRELATED_SHARE = 0.05  # for `--against` on other numbers: enough for rounded weights under one or two changes
