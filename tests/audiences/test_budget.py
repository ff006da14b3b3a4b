"""`budget`, against the optimum that HiGHS finds for the linear program."""

import numpy as np
import pandas as pd
import pytest

from conv_assets.audiences import check_overrides
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.selection import budget, scoring
from conv_assets.evaluation import evidence
from conv_assets.evaluation.measured import Telling
from conv_assets.project.basics.errors import InputError
from conv_assets.stages import graph
from tests.maths.test_allocation import optimum

GROUPS = {"control_share": 0.2, "holdout_share": 0.1}


def set_costs(desk, **cells):
    costs = np.resize([0.05, 0.2, 0.03, 0.11], len(desk.campaigns))
    desk.set_cells(audience_cost_per_user=costs, **cells)
    return costs


def lists(audiences, file):
    """Return the rows of one file of each audience, indexed by user."""
    return [audience.folder.read_frame(file).set_index("user_id") for audience in audiences]


def share_of_optimum(desk, costs, money, settings, ceilings=None):
    """Build the audiences under a budget, check their limits, and return their total over the best possible.

    The program has a variable for each user who would be a member. Control users take the places that they did.
    """
    column = OBJECTIVES[settings.get("objective", "conversions")].column
    unlimited = {key: value for key, value in settings.items() if key not in ("max_per_user", "count")}
    everyone = lists(desk.build_all(share=1, **unlimited), "rows.parquet")
    worths = pd.concat([rows[column] for rows in everyone], axis=1).fillna(0)

    audiences = desk.build_all(budget=money, **settings)
    members = lists(audiences, "rows.parquet")
    sizes = np.array(list(map(len, members)))
    assert costs @ sizes == pytest.approx(sum(desk.facts(audience).cost for audience in audiences))
    assert costs @ sizes <= money + 1e-6
    ceilings = np.full(len(costs), settings.get("count", len(worths)))
    assert (sizes <= ceilings).all()

    room = pd.Series(settings.get("max_per_user") or len(costs), worths.index)
    if "control_share" in settings:
        controls = pd.concat(lists(audiences, "control.parquet")).index.value_counts()
        assert controls.sum() > 0.1 * sizes.sum()
        room -= controls.reindex(room.index, fill_value=0)
    assert (pd.concat(members).index.value_counts().reindex(room.index, fill_value=0) <= room).all()
    return sum(rows[column].sum() for rows in members) / optimum(
        worths.to_numpy(), room, ceilings, costs, money
    )


@pytest.mark.parametrize(
    ("money", "settings"),
    [(20, {"count": 120}), (60, {"objective": "value", "max_per_user": 1, **GROUPS})],
)
def test_the_return_is_within_one_percent_of_the_linear_program(desk, money, settings):
    assert 0.99 <= share_of_optimum(desk, set_costs(desk), money, settings) <= 1 + 1e-6


@pytest.mark.slow
def test_it_is_so_when_users_are_sampled_and_campaigns_are_crowded(desk, monkeypatch):
    costs = set_costs(desk)
    assert share_of_optimum(desk, costs, 25, {"objective": "value", **GROUPS}) >= 0.99
    assert share_of_optimum(desk, costs, 10_000, {"max_per_user": 1, "count": 500}) >= 0.99
    monkeypatch.setattr(scoring, "_BLOCK_USERS", 700)
    monkeypatch.setattr(budget, "_SAMPLE_PAIRS", 1)
    monkeypatch.setattr(budget, "_DEEPENING", 1.2)
    assert share_of_optimum(desk, costs, 60, {"max_per_user": 2}) >= 0.99


def test_a_backfill_spends_only_what_the_others_leave(desk):
    costs = set_costs(desk)
    first, *others = map(desk.facts, desk.build_all(budget=30))
    left = 30 - sum(facts.cost for facts in others)
    assert first.rows > 0

    desk.set_cells(audience_cost_per_user=[0.01, *costs[1:]])
    graph.evaluation(desk.project, desk.campaigns[:1])
    (cheaper,) = graph.audience(desk.project, desk.campaigns[:1])
    assert desk.facts(cheaper).rows == round(left / 0.01)

    desk.configure(budget=40)
    with pytest.raises(InputError, match="budget has changed"):
        graph.audience(desk.project, desk.campaigns[:1])


def test_a_likely_leak_gets_no_more_money_than_its_earlier_list_had(desk, monkeypatch):
    """A low cost makes the first campaign look as good as inflated scores would."""
    leaky, others = desk.campaigns[0], len(desk.campaigns) - 1
    desk.set_cells(audience_cost_per_user=[0.01] + [1] * others)
    earlier = desk.a_week_old(desk.keep(desk.build(count=100), "earlier"))
    measure = evidence._measure
    suspect = Telling(suspects=1, features=[])
    monkeypatch.setattr(evidence, "_measure", lambda *args: measure(*args).but(telling=suspect))
    graph.evaluation(desk.project, desk.campaigns[:1])
    graph.evidence(desk.project, desk.campaigns[:1])

    def build(published=None, **settings):
        desk.configure(budget=10, **settings)
        audiences = graph.audience(desk.project, desk.campaigns, lambda key, _: (published or {}).get(key))
        first, *rest = map(desk.facts, audiences)
        return first, sum(facts.cost for facts in rest)

    first, spent_by_others = build()
    assert (first.rows, spent_by_others) == (0, 10) and "audience_allow_leak" in first.warning
    first, spent_by_others = build({leaky.key: earlier})
    assert (first.rows, spent_by_others) == (100, 9)
    assert build(allow_leak=True)[0].rows > 500


def test_a_budget_needs_costs_and_one_objective(desk):
    for cells, message in [
        ({"audience_cost_per_user": [1]}, f"campaign '{desk.campaigns[1].id}' has none"),
        ({"audience_budget": [5]}, "audience_budget is the same for all"),
        (
            {"audience_cost_per_user": [1] * len(desk.campaigns), "audience_objective": ["value"]},
            "same objective",
        ),
    ]:
        desk.set_cells(**cells)
        desk.configure(budget="$30")
        with pytest.raises(InputError, match=message):
            check_overrides(desk.project, desk.campaigns)
