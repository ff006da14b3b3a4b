"""Writes `output/audiences.parquet`, which has every campaign's audience and control groups as one table."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import group_files
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact, Folder

FILE = "audiences.parquet"
SCHEMA = pa.schema(
    {
        "as_of": pa.date32(),
        "campaign_id": pa.string(),
        "user_id": pa.string(),
        "score": pa.float64(),
        "rank": pa.int64(),
        "group": pa.string(),
    }
)
_DICTIONARY_COLUMNS = ["as_of", "campaign_id", "group"]


def write_audience_table(
    output: Folder, audiences: Iterable[Artifact], campaign_ids: Mapping[str, str]
) -> int:
    """Write the table into `output`, and return its number of rows. `campaign_ids` is by campaign key.

    Campaigns come in order of key, each with its members best first and then its control and holdout groups,
    which have no rank. Only one list is in memory at a time, and the same audiences give the same bytes.
    """
    written = 0
    with (
        output.open(FILE, "wb") as file,
        pq.ParquetWriter(file, SCHEMA, compression="zstd", use_dictionary=_DICTIONARY_COLUMNS) as writer,
    ):
        for audience in sorted(audiences, key=lambda audience: audience.name):
            facts = AudienceFacts.of(audience)
            for group, name in group_files(audience).items():
                users = audience.folder.read_table(name)
                if not len(users):
                    continue
                constants = {
                    "as_of": day_date(facts.as_of),
                    "campaign_id": campaign_ids[facts.key],
                    "group": group,
                }
                columns = [
                    users[field.name].cast(field.type)
                    if field.name in users.column_names
                    else pa.repeat(pa.scalar(constants.get(field.name), field.type), len(users))
                    for field in SCHEMA
                ]
                writer.write_table(pa.table(columns, schema=SCHEMA))
                written += len(users)
    return written
