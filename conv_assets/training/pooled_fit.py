"""Learns all that campaigns share, and writes it in the form that `pooled.Pooled` reads."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from conv_assets.features import goal_features
from conv_assets.features.profiles import Profiles
from conv_assets.maths.blending import Votes, tree_shares, typical_share
from conv_assets.maths.family import PARTS, Scales
from conv_assets.maths.folds import EARLY, FINAL, FITS
from conv_assets.maths.pooled import PooledFit
from conv_assets.maths.precision import rounded
from conv_assets.maths.prior import GlobalPart
from conv_assets.maths.trees import Trees
from conv_assets.project import Scope, StageScope
from conv_assets.project.basics.progress import tracked
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Campaign, Roster
from conv_assets.seeds.likeness import trust_of
from conv_assets.seeds.packing import pack_profiles
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.against_pool import POOLED_MODELS, CampaignFitter
from conv_assets.training.columns import OF_INTEREST, PAIR_COLUMNS, PAIRS
from conv_assets.training.corpus import Corpus
from conv_assets.training.pooled import (
    NAME,
    Pooled,
    PooledFacts,
    global_model,
    results_file,
)
from conv_assets.training.tree_columns import fit_trees

_UNTRAINED_WEIGHT = 0.2


def _untrained(corpus: Corpus) -> PooledFit:
    """Return the fit to use with no converter anywhere. It favours active users with an interest in the campaign."""
    space = corpus.space
    word_match_column = PAIRS.start
    event_count_column = PAIR_COLUMNS
    part = GlobalPart.zero(len(space.encoder.groups), space.basis.shape[1])
    part.shared[[word_match_column, event_count_column]] = _UNTRAINED_WEIGHT
    part.shared[space.encoder.goal][:OF_INTEREST] = _UNTRAINED_WEIGHT
    return PooledFit(part, Scales(corpus.family.typical, np.zeros(0)), np.zeros(0))


def _part_arrays(part: GlobalPart) -> dict[str, np.ndarray]:
    return vars(part) | {"shared": rounded(part.shared), "interaction": rounded(part.interaction)}


def _write_results(scope: Scope, pooled: Pooled, campaign: Campaign) -> Votes | None:
    """Fit the campaign against the pooled fit, and store its arrays there.

    Returns how the early fits, and blends of them, ranked its converters of the later days. That is None if the
    campaign has no say in the trees' share.
    """
    seed_set = SeedSet.open(scope, campaign.key)
    space = pooled.space
    view = space.view(campaign.id, space.words_of(campaign.id))
    results = CampaignFitter(pooled, campaign.id, view, seed_set).results(POOLED_MODELS)
    pooled.artifact.folder.write_arrays(results_file(campaign.key), results)
    # Only a logistic model's scores are log-odds, as the trees' are.
    if (
        seed_set.tested_on != "later_days"
        or pooled.position(campaign.id) is None
        or pooled.settings.loss != "logistic"
    ):
        return None
    trust = float(trust_of(seed_set.later.likeness())[0])
    return Votes.of(seed_set.later.split, results["global_local later"], results["trees later"], trust)


def _write_space(folder: Folder, corpus: Corpus) -> None:
    space = corpus.space
    folder.write_arrays("encoder.arrow", space.encoder.to_arrays() | {"basis": space.basis})
    folder.write_arrays(
        "reference.arrow", pack_profiles(space.reference.snapshot) | {"draws": corpus.reference_draws}
    )
    folder.write_table("drift.parquet", space.drift.reset_index(names="day"))
    folder.write_table("features.parquet", space.features)
    folder.write_table("words.parquet", space.words)
    folder.write_table(goal_features.FILE, space.goal_features)


def _write_fits(folder: Folder, fits: dict[str, list[PooledFit]], trees: list[Trees]) -> None:
    for model, by_fit in fits.items():
        for fit, fitted in enumerate(by_fit):
            arrays = _part_arrays(fitted.part) | vars(fitted.scales) | {"inner_auc": fitted.inner_auc}
            folder.write_arrays(f"{model}/{fit}.arrow", arrays)
    folder.write_arrays("trees.arrow", {str(fit): trees[fit].nodes for fit in FITS})


def _fits_to_make(scope: Scope, roster: Roster) -> Sequence[int]:
    """Return the fits that the run uses. Those of the folds test the campaigns that later days cannot.

    They also tune the campaigns' own weights, if those are fitted apart from the shared ones.
    """
    settings = scope.settings.models
    seed_sets = (SeedSet.open(scope, campaign.key) for campaign in roster.active)
    tests_on_folds = any(
        seed_set.tested_on == "user_folds" and seed_set.facts.positives for seed_set in seed_sets
    )
    return FITS if tests_on_folds or settings.all_tests or settings.fit == "offset" else (FINAL, EARLY)


def _fit_and_write(scope: Scope, corpus: Corpus, fits: Sequence[int], folder: Folder) -> list[int]:
    """Fit and store the shared part of every model. Return the group with which each campaign is left out."""
    base = global_model(scope.settings.models)
    models = [model for model in PARTS if model != "global_local" or model == base]
    if not corpus.campaigns:
        untrained = [_untrained(corpus)] * len(FITS)
        _write_fits(folder, dict.fromkeys(models, untrained), [Trees.none()] * len(FITS))
        return []
    pool = corpus.pool(scope)
    fitted = pool.fit(models, fits)
    if scope.settings.models.all_tests:
        for (group, fit), part in pool.without_campaigns(base, fitted[base]):
            folder.write_arrays(f"left_out/{group}-{fit}.arrow", _part_arrays(part))
    _write_fits(folder, fitted, fit_trees(corpus, pool.design, fits))
    return pool.groups.tolist()


def _write(scope: Scope, roster: Roster, folder: Folder) -> PooledFacts:
    corpus = Corpus.learn(scope)
    _write_space(folder, corpus)
    fits = _fits_to_make(scope, roster)
    left_out_groups = _fit_and_write(scope, corpus, fits, folder)
    facts = PooledFacts(
        format_version=2,
        as_of=roster.as_of,
        campaigns=[campaign.id for campaign in corpus.campaigns],
        converters=[seed_set.facts.positives for seed_set in corpus.seed_sets],
        left_out_groups=left_out_groups,
        fits=list(fits),
        rows=sum(seed_set.facts.rows for seed_set in corpus.seed_sets),
        features=len(corpus.space.features),
        settings=scope.settings.models,
    )
    # The campaigns are fitted against the files just written, exactly as a later backfill would be.
    pooled = Pooled(Artifact(NAME, "", folder, meta=facts.model_dump()))
    results = scope.engine.map_in_processes(partial(_write_results, scope, pooled), roster.active)
    votes = tracked(results, len(roster.active), "Each campaign's own weights")
    return facts.but(tree_shares=tree_shares(list(filter(None, votes)), _typical_tree_share(scope, corpus)))


def _typical_tree_share(scope: Scope, corpus: Corpus) -> float:
    """Return the trees' share to expect, from the campaigns that go on from week to week.

    Those are the ones that later days can test. What the trees learn from short mailings carries over to few others.
    """
    ongoing = [seed_set for seed_set in corpus.seed_sets if seed_set.tested_on == "later_days"]
    if not ongoing or scope.settings.models.loss != "logistic":
        return 0.0
    trusts = [seed_set.likeness_now().trust for seed_set in corpus.seed_sets]
    return typical_share(sum(seed_set.facts.positives for seed_set in ongoing), float(np.mean(trusts)))


def build_pooled_fit(scope: StageScope, roster: Roster, profiles: Profiles) -> Artifact:
    """Return the pooled fit of the active campaigns, and make it first unless the stored one is up to date.

    Raises `InputError` if a seed set was built on another roster or on other profiles than these.
    """
    for campaign in roster.active:
        for source in (roster.artifact, profiles.artifact):
            require_built_from(SeedSet.open(scope, campaign.key).artifact, source)
    return scope.build(partial(_write, scope, roster), over=roster.active)
