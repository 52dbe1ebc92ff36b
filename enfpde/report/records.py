"""A report's rows as a flat table, which charts and sheets are made from."""

from collections.abc import Iterator

from enfpde.report.table import Row

SPANS = ("t_in", "t_out")


def records_of(row: Row, by_field: bool = True) -> Iterator[Row]:
    """Yield a record for each field of a row, or one for all of them."""
    names = {key: row[key] for key in ("method", "split", "observed", "points")}
    step = min(len(row["mse_by_lead"]) - 1, 1)  # a steady study has one frame
    first_step = {"step_mse": row["masked_mse_by_lead"][step], "step_nmse": row["sample_nmse_by_lead"][step]}
    for field, errors in row["channels"].items() if by_field else [(", ".join(row["channels"]), row)]:
        figures = {"t0": errors["mse_by_lead"][0]} | {span: errors[f"mse_{span}"] for span in SPANS}
        curves = {"by_lead": errors["mse_by_lead"], "spectra": errors.get("spectra")}
        yield names | {"field": field} | figures | ({} if by_field else first_step) | curves
