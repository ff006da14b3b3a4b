"""Builds the `campaign_vectors` asset: what each campaign is about, in the words of its creatives and landing pages.

A campaign with a goal and no creative is described by the texts that its goal's items have in `activity`. Beside the
words, the asset stores which features are about each campaign's goal: see `goal_features`.
"""

from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy import sparse

from conv_assets.features import goal_features
from conv_assets.features.arrays import flags, texts_of
from conv_assets.features.stop_words import STOP_WORDS
from conv_assets.features.taxonomy import Taxonomy
from conv_assets.features.text import Tokeniser, matches
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.inputs import Log, Table
from conv_assets.project.store import Facts, Folder
from conv_assets.project.tables.goals import Goal, match_goals, read_goals
from conv_assets.roster import Roster

NAME = "campaign_vectors"
KEPT_WORDS, SELECTED_WORDS = 300, 50
_GOAL_ITEMS = 100
_HEADLINE = 3
"""A word in a title or in the creative itself counts as this many in a page's body."""
_BOILERPLATE_SHARE, _BOILERPLATE_CAMPAIGNS = 0.8, 3
"""A word that this share of the campaigns has, and at least this many, tells nothing and is never selected."""


class VectorFacts(Facts):
    """The metadata of `campaign_vectors`."""

    rows: int
    campaigns: int
    selected_words: int


@dataclass(frozen=True)
class VectorInputs:
    """Everything that the campaigns are described from."""

    landing_pages: Table
    creatives: Table
    campaigns: Table
    activity: Log
    ad_events: Log
    roster: Roster
    taxonomy: Taxonomy


def write_campaign_vectors(scope: Scope, inputs: VectorInputs, folder: Folder) -> VectorFacts:
    """Write the table of `campaign_words` and the goals' features to `folder`, and return the asset's facts."""
    settings, texts = scope.settings.features, inputs.creatives.read()
    described = set(texts.dropna(subset=["text", "landing_url"], how="all")["campaign_id"])
    goals = read_goals(inputs.campaigns.artifact.folder.read_table(tables.ROWS))
    goalless = {campaign.id for campaign in inputs.roster.active} - {goal.campaign_id for goal in goals}
    with scope.sql() as sql:
        for name, log in (("activity", inputs.activity), ("ad_events", inputs.ad_events)):
            if log.slices():
                tables.scan(sql, f"all_{name}", log.slices())
            else:
                sql.register(f"all_{name}", tables.SCHEMAS[name].empty_table())
            sql.execute(
                f"CREATE VIEW {name} AS FROM all_{name} WHERE timestamp < DATE '{day_date(inputs.roster.as_of)}'"
            )
        features = goal_features.find_goal_features(sql, goals, sorted(goalless), inputs.taxonomy)
        if undescribed := [goal for goal in goals if goal.campaign_id not in described]:
            texts = pd.concat([texts, _goal_texts(sql, undescribed)], ignore_index=True)
    folder.write_table(goal_features.FILE, features)
    shared = settings.creative_weighting == "shared"
    rows = campaign_words(
        texts, inputs.campaigns.read(), inputs.landing_pages.read(), Tokeniser(settings.blocked_terms), shared
    )
    folder.write_table(tables.ROWS, rows)
    return VectorFacts(
        rows=len(rows),
        campaigns=rows["campaign_id"].nunique(),
        selected_words=rows.loc[rows["selected"], "word"].nunique(),
    )


def _goal_texts(sql: duckdb.DuckDBPyConnection, goals: list[Goal]) -> pd.DataFrame:
    """Return rows like those of `creatives`: the commonest text, in the view `activity`, of a goal's commonest items.

    Any kind of activity will do, so that a product that was viewed and not yet bought has a text too. An item
    without a text is described by its category.
    """
    match_goals(sql, "activity", [goal.of_any_kind() for goal in goals])
    return sql.sql(f"""
        SELECT campaign_id, creative_id, min((-n, words))[2] AS text FROM (
            SELECT campaign_id, coalesce(item_id, category) AS creative_id,
                coalesce(text, category) AS words, count(*) AS n
            FROM goal_rows WHERE creative_id NOT NULL AND words NOT NULL GROUP BY ALL
        ) GROUP BY campaign_id, creative_id
        QUALIFY row_number() OVER (PARTITION BY campaign_id ORDER BY sum(n) DESC, creative_id) <= {_GOAL_ITEMS}
    """).df()


def campaign_words(
    creatives: pd.DataFrame, campaigns: pd.DataFrame, pages: pd.DataFrame, tokeniser: Tokeniser, shared: bool
) -> pd.DataFrame:
    """Weigh and select each campaign's words.

    A creative's text and its landing page form one document, and the campaign's name is another.

    Args:
        creatives: The rows of `creatives`.
        campaigns: The rows of `campaigns`.
        pages: The rows of `landing_pages`.
        tokeniser: Splits the texts, and removes blocked terms.
        shared: Whether a creative counts less if several campaigns run it.

    Returns:
        Up to `KEPT_WORDS` rows for each campaign, with the columns `campaign_id, word, weight, selected`.
    """
    pages = pages[pages["text"].fillna("") != ""].astype({"page": "str", "url": "str"})
    pages = pages.assign(page=pages["page"].fillna(pages["url"])).sort_values(["page", "url"])
    bodies = pages.drop_duplicates("page")
    page_of = dict(zip(pages["url"], pd.Index(bodies["page"]).get_indexer(pages["page"]), strict=True))
    names = campaigns[["campaign_id", "name"]].dropna().rename(columns={"name": "text"})
    links = pd.concat([creatives.assign(named=False), names.assign(named=True)], ignore_index=True)
    links["page"] = np.array([page_of.get(url, len(bodies)) for url in links["landing_url"]], int)
    links["line"], lines = pd.factorize(links["text"].fillna(""), sort=True)
    keys = ["campaign_id", "named", "page", "line", "creative_id"]
    links = links[keys].drop_duplicates().sort_values(keys)

    # The last page is the empty one, for creatives that have none.
    word_counts, words = _count_words(
        [*bodies["text"], "", *bodies["title"].fillna(""), "", *lines], tokeniser
    )
    page_count = len(bodies) + 1
    by_page, by_line = (
        word_counts[:page_count] + _HEADLINE * word_counts[page_count : 2 * page_count],
        _HEADLINE * word_counts[2 * page_count :],
    )
    links = links[np.diff(by_page.indptr)[links["page"]] + np.diff(by_line.indptr)[links["line"]] > 0].copy()
    links["weight"] = _link_weights(links, shared)
    # Creatives that lead to one page are one source of a word; one without a page is a source of its own.
    links["source"] = np.where(links["page"] < len(bodies), links["page"], page_count + links["line"])

    rows = [_NO_WORDS]
    for campaign, campaign_links in links.groupby("campaign_id"):
        documents = by_page[campaign_links["page"].to_numpy()] + by_line[campaign_links["line"].to_numpy()]
        rows.append(_weigh(documents, campaign_links).assign(campaign_id=campaign))
    return _select(pd.concat(rows, ignore_index=True), words)


_NO_WORDS = pd.DataFrame(columns=["word", "weight", "pages", "campaign_id"]).astype(
    {"word": int, "weight": float, "pages": int, "campaign_id": "str"}
)


def _count_words(texts: list[str], tokeniser: Tokeniser) -> tuple[sparse.csr_array, np.ndarray]:
    """Return a matrix of counts, texts × words, and the words in alphabetical order. Stop words and numbers are left
    out.
    """
    lists, words = tokeniser.split(texts_of(texts))
    useless = flags(pc.is_in(words, texts_of(STOP_WORDS))) | matches(words, r"^\d*$")
    lists = lists.where(~useless[lists.values])
    ordered, position = np.unique(np.array(words.to_pylist(), object), return_inverse=True)
    cells = np.ones(len(lists.values)), (lists.owners(), position[lists.values])
    return sparse.csr_array(cells, shape=(len(texts), len(words))), ordered


def _link_weights(links: pd.DataFrame, shared: bool) -> pd.Series:
    """Return each link's weight. A creative has 1, split over its pages and, if `shared`, over the campaigns that run
    it.
    """
    weights = 1 / links.groupby(["campaign_id", "named", "creative_id"], dropna=False)["page"].transform(
        "size"
    )
    if shared:
        # By content, since ids may start again in each campaign, and copies get ids of their own.
        weights /= links.groupby(["page", "line", "named"])["campaign_id"].transform("nunique")
    return weights


def _weigh(documents: sparse.csr_array, links: pd.DataFrame) -> pd.DataFrame:
    """Return the `word, weight, pages` of one campaign's documents.

    A word's weight is its mean strength in the documents. That goes from 1/2, by the log of its count, up to 1 for a
    document's most frequent word.
    """
    row = np.repeat(np.arange(len(links)), np.diff(documents.indptr))
    logs = np.log1p(documents.data)
    strength = 0.5 + 0.5 * logs / np.maximum.reduceat(logs, documents.indptr[:-1])[row]
    shares = (links["weight"] / links["weight"].sum()).to_numpy()
    words, position = np.unique(documents.indices, return_inverse=True)
    sources = np.unique(links["source"].to_numpy()[row] * len(words) + position)
    weights = np.bincount(position, strength * shares[row]).round(9)
    return pd.DataFrame({"word": words, "weight": weights, "pages": np.bincount(sources % len(words))})


def _select(rows: pd.DataFrame, words: np.ndarray) -> pd.DataFrame:
    """Mark each campaign's selected words, and keep the heaviest of the rest.

    Words are selected by their number of pages, and then by their weight and their rarity among campaigns.
    """
    total, campaigns_with_word = (
        rows["campaign_id"].nunique(),
        rows.groupby("word")["weight"].transform("size"),
    )
    rows["distinctive"] = campaigns_with_word < max(_BOILERPLATE_SHARE * total, _BOILERPLATE_CAMPAIGNS)
    rows["merit"] = rows["weight"] * np.log1p(total / campaigns_with_word)
    rows = rows.sort_values(["distinctive", "pages", "merit", "word"], ascending=[False, False, False, True])
    rows["selected"] = rows["distinctive"] & (rows.groupby("campaign_id").cumcount() < SELECTED_WORDS)
    rows = rows.sort_values(["selected", "merit", "word"], ascending=[False, False, True])
    rows = rows.groupby("campaign_id").head(KEPT_WORDS)
    rows = rows.sort_values(
        ["campaign_id", "weight", "word"], ascending=[True, False, True], ignore_index=True
    )
    rows["word"] = pd.Series(words[rows["word"].to_numpy()], dtype="str")
    return rows[["campaign_id", "word", "weight", "selected"]]
