"""The jobs that a user asks for, such as training on a file, as functions with typed results.

A workflow takes paths and options, prints nothing and never exits. A mistake is a
`PlainpropError`, and notices are warnings, which `errors.capture_notices` collects.
"""

MODEL_SUFFIX = ".bpn"
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".arff", ".mat")
