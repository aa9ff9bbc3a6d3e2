"""Make a site's table from its own model and records. Copy this, and change `model_outputs`.

    python score_rows.py study.toml model.joblib records.csv rows.csv --label diagnosis

Use records that the model was not trained on. The table stays at the site.
"""

import argparse
from pathlib import Path

import joblib
import pandas as pd

import fedcredal as fc


def model_outputs(model, records: pd.DataFrame, study: fc.Study) -> pd.DataFrame:
    """One probability column a class, named after it; or `prediction`, for regression."""
    features = records[model.feature_names_in_]
    if study.classes:
        return pd.DataFrame(model.predict_proba(features), columns=model.classes_)
    return pd.DataFrame({"prediction": model.predict(features)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", type=Path)
    parser.add_argument("model", type=Path, help="loading it runs code: use only your own")
    parser.add_argument("records", type=Path)
    parser.add_argument("table", type=Path, help="a new CSV file")
    parser.add_argument("--label", default="label", help="the column of true outcomes")
    parser.add_argument("--person", help="the column that says whose record it is")
    given = parser.parse_args()
    if given.table.exists():
        parser.error(f"{given.table} already exists")

    kept = {"label": given.label, "person": given.person}
    kept = {role: column for role, column in kept.items() if column}
    # Read as text, so that a class called "NA" and an identifier such as 007 stay as they are.
    records = pd.read_csv(given.records, converters=dict.fromkeys(kept.values(), str))
    table = model_outputs(joblib.load(given.model), records, fc.Study.load(given.study))
    for role, column in kept.items():
        table[role] = records[column]
    given.table.touch(mode=0o600)
    table.to_csv(given.table, index=False)
    print(f"Wrote {len(table):,} rows to {given.table}")


if __name__ == "__main__":
    main()
