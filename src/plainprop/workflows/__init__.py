"""The jobs on files that the terminal and the app are made of, such as training on one.

A workflow prints nothing and never exits. A mistake is a `PlainpropError`, and notices are
warnings, which `errors.capture_notices` collects.
"""

MODEL_SUFFIX = ".bpn"
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".arff", ".mat")
