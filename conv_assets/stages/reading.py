"""Reading any asset's table by name, for `Project.read`."""

import pandas as pd

from conv_assets.project import Scope
from conv_assets.project.asset_tables import asset_table
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.roster import read_roster
from conv_assets.stages.graph import STAGES


def read_asset(scope: Scope, asset: str, campaign: str | None) -> pd.DataFrame:
    """Return the stored table of an asset. See `Project.read`."""
    if asset not in STAGES:
        raise InputError(f"There is no asset {asset!r} to read. Choose one of {', '.join(sorted(STAGES))}.")
    stage = STAGES[asset]
    if campaign is None:
        if stage.per_campaign:
            raise InputError(
                f'{asset} has a table for each campaign. Name one: read("{asset}", CAMPAIGN_ID).'
            )
        artifact = scope.store.get(asset)
    else:
        if not stage.per_campaign:
            raise InputError(f'{asset} has one table for all campaigns. Name none: read("{asset}").')
        campaigns, key = read_roster(scope).campaigns, campaign_key(str(campaign))
        if key not in campaigns:
            raise InputError(f'There is no campaign {campaign!r}. read("campaign_roster") lists them.')
        artifact = scope.store.get(stage.artifact_name(campaigns[key]))
    table = asset_table(scope, stage, artifact)
    if artifact.sizes and not table.files:
        raise InputError(f"{artifact.name} holds no table. Its files are in {artifact.folder.url()}.")
    return table.read()
