"""UCI Online Retail as input: products are campaigns, and a first purchase is a conversion.

The campaigns are at evenly spaced ranks of popularity, among the products with enough buyers. A creative is the
product's commonest description, and a user's country is that of their first order. The settings cover the whole year.
"""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from conv_assets.project.basics.errors import InputError

LABEL = "Online Retail: real orders of a UK gift shop, 2010 to 2011 (Chen, Sain and Guo, 2012; UCI)."
SETTINGS = "[seeds]\nwindow_days = 400\n\n[features]\nhistory_days = 400\n"

_COLUMNS = [
    "InvoiceNo",
    "StockCode",
    "Description",
    "Quantity",
    "InvoiceDate",
    "UnitPrice",
    "CustomerID",
    "Country",
]
_SAVED_DATES = ["%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%Y"]
_CAMPAIGNS = 40
_FEWEST_BUYERS = 30


def write(source: Path, folder: Path) -> None:
    """Convert the data set in the file `source` into input tables in `folder`."""
    bought = purchases(source)
    names = _commonest(bought, "item_id", "text")
    products = _choose_products(bought)
    if products.empty:
        raise InputError(f"{source}: no product was bought by {_FEWEST_BUYERS} customers or more.")

    activity = bought[["user_id", "timestamp", "text", "item_id", "value"]].assign(kind="purchase")
    activity.to_parquet(folder / "activity.parquet", index=False)
    first = bought[bought["item_id"].isin(products)].drop_duplicates(["user_id", "item_id"])
    conversions = first[["user_id", "timestamp", "value"]].assign(
        event="conversion", campaign_id=first["item_id"]
    )
    conversions.to_parquet(folder / "ad_events.parquet", index=False)
    described = pd.DataFrame({"campaign_id": products, "name": names[products].to_numpy()})
    described.to_csv(folder / "campaigns.csv", index=False)
    creatives = described.rename(columns={"name": "text"}).assign(creative_id=products)
    creatives.to_csv(folder / "creatives.csv", index=False)
    countries = bought.drop_duplicates("user_id")[["user_id", "country"]]
    countries.to_csv(folder / "users.csv", index=False)


def _read(source: Path) -> pd.DataFrame:
    """Read the order lines, with numbers and times parsed. Raises `InputError` for any other kind of file."""
    try:
        if source.suffix.lower() == ".parquet":
            lines = pd.read_parquet(source)
        elif source.suffix.lower() == ".xlsx":
            lines = pd.read_excel(source, dtype=object, engine="openpyxl")
        elif ".csv" in source.name.lower():
            lines = pd.read_csv(source, dtype=str, encoding_errors="replace")
        else:
            raise InputError(f"{source} must be an .xlsx, .csv or .parquet file. Unpack a .zip first.")
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"{source} cannot be read: {error}") from None
    if missing := [column for column in _COLUMNS if column not in lines]:
        raise InputError(f"{source} lacks the Online Retail columns {', '.join(missing)}.")
    for column, parse in [("Quantity", pd.to_numeric), ("UnitPrice", pd.to_numeric), ("InvoiceDate", _times)]:
        try:
            lines[column] = parse(lines[column])
        except (ValueError, TypeError) as error:
            raise InputError(f"{source}, column {column}: {error}") from None
    return lines


def _times(values: pd.Series) -> pd.Series:
    """Parse the dates, which a spreadsheet saves month first or day first. The one order that fits every row is
    right.
    """
    fitting: list[pd.Series] = []
    for layout in ["ISO8601", *(f"{day} %H:%M" for day in _SAVED_DATES)]:
        times = pd.to_datetime(values, format=layout, errors="coerce")
        if times.count() == values.count() and not any(times.equals(other) for other in fitting):
            fitting.append(times)
    if len(fitting) != 1:
        raise ValueError("the dates do not have one clear format. Write them like 2010-12-01 08:26.")
    return fitting[0].dt.as_unit("us")


def purchases(source: Path) -> pd.DataFrame:
    """Return the paid lines of products with a known customer, oldest first.

    A return is no purchase. It does not undo the purchase either, which would use later knowledge.
    """
    lines = _read(source)

    def text(column: str) -> pd.Series:
        return lines[column].astype("str").str.strip().replace("", None)

    def code(column: str) -> pd.Series:
        return text(column).str.removesuffix(".0").str.upper()

    rows = pd.DataFrame(
        {
            "timestamp": lines["InvoiceDate"],
            "user_id": code("CustomerID"),
            "item_id": code("StockCode"),
            "text": text("Description"),
            "value": (lines["Quantity"] * lines["UnitPrice"]).round(2),
            "country": text("Country"),
        }
    )
    paid = (lines["Quantity"] > 0) & (lines["UnitPrice"] > 0) & ~code("InvoiceNo").str.startswith("C")
    # Postage, fees, discounts and manual entries have codes of letters.
    rows = rows[paid & rows["item_id"].str.match(r"\d{5}")].dropna(subset=["timestamp", "user_id", "text"])
    return rows.sort_values(list(rows.columns), ignore_index=True)


def _commonest(rows: pd.DataFrame, key: str, column: str) -> pd.Series:
    """Return the commonest value of `column` for each value of `key`."""
    counts = rows.groupby([key, column]).size().sort_values(ascending=False, kind="stable")
    return counts.reset_index().drop_duplicates(key).set_index(key)[column]


def _choose_products(bought: pd.DataFrame) -> pd.Index:
    """Choose products at evenly spaced ranks of popularity, a rule that knows nothing of how predictable they are."""
    buyers = bought.groupby("item_id")["user_id"].nunique().sort_values(ascending=False, kind="stable")
    ranked = buyers.index[buyers >= _FEWEST_BUYERS]
    return ranked[np.linspace(0, len(ranked) - 1, min(_CAMPAIGNS, len(ranked))).round().astype(int)]
