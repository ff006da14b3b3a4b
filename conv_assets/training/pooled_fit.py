"""The `pooled_fit` asset: learns all that campaigns share, in the form that `pooled.Pooled` reads."""

from functools import partial

import numpy as np

from conv_assets.features.profiles import Profiles
from conv_assets.maths.blending import Votes, tree_shares
from conv_assets.maths.family import PARTS, Scales
from conv_assets.maths.folds import FITS
from conv_assets.maths.pace import Pace
from conv_assets.maths.pooled import PooledFit
from conv_assets.maths.precision import rounded
from conv_assets.maths.prior import GlobalPart
from conv_assets.maths.trees import Trees
from conv_assets.project import Scope, StageScope
from conv_assets.project.basics.progress import tracked
from conv_assets.project.store import Artifact, Folder
from conv_assets.roster import Campaign, Roster, read_roster
from conv_assets.seeds.likeness import trust_of
from conv_assets.seeds.packing import pack_profiles
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.against_pool import POOLED_MODELS, CampaignFitter
from conv_assets.training.columns import PAIR_COLUMNS, PAIRS
from conv_assets.training.corpus import Corpus
from conv_assets.training.pooled import (
    NAME,
    Pooled,
    PooledFacts,
    global_model,
    require_built_from,
    results_file,
)
from conv_assets.training.tree_columns import fit_trees

_UNTRAINED_WEIGHT = 0.2
_UNTRAINED_PACE = 0.001 / 28


def _untrained(corpus: Corpus) -> PooledFit:
    """With no converter anywhere: favour active users whose profiles match the campaign's words."""
    space = corpus.space
    shared, word_match, events = np.zeros(len(space.encoder.groups), np.float32), PAIRS.start, PAIR_COLUMNS
    shared[[word_match, events]] = _UNTRAINED_WEIGHT
    part = GlobalPart(shared, np.zeros((space.basis.shape[1], 0), np.float32), np.zeros(0, np.int64))
    return PooledFit(part, Scales(corpus.family.typical, np.zeros(0)), np.zeros(0))


def _to_store(part: GlobalPart) -> dict[str, np.ndarray]:
    return vars(part) | {"shared": rounded(part.shared), "interaction": rounded(part.interaction)}


def _write_results(scope: Scope, pooled: Pooled, campaign: Campaign) -> Votes | None:
    """Returns how the early fits, and blends of them, ranked its converters of the later days, if that counts."""
    seed_set, space = SeedSet.open(scope, campaign.key), pooled.space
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


def _write(scope: Scope, folder: Folder) -> PooledFacts:
    corpus, base = Corpus.learn(scope), global_model(scope.settings.models)
    models = [model for model in PARTS if model != "global_local" or model == base]
    _write_space(folder, corpus)
    pace, groups = _UNTRAINED_PACE, []
    if corpus.campaigns:
        pool = corpus.pool(scope)
        fits = pool.fit(models)
        for (group, fit), part in pool.without_campaigns(base, fits[base]):
            folder.write_arrays(f"left_out/{group}-{fit}.arrow", _to_store(part))
        groups = pool.groups.tolist()
        trees = fit_trees(corpus, pool.design)
        del pool
        paces = [Pace(seed_set.periods()).while_converting() for seed_set in corpus.seed_sets]
        pace = float(
            np.median([each.daily(np.inf) for each in paces if each.periods["days"].any()] or [pace])
        )
    else:
        fits = {model: [_untrained(corpus)] * len(FITS) for model in models}
        trees = [Trees.none()] * len(FITS)
    for model, each in fits.items():
        for fit, fitted in enumerate(each):
            arrays = _to_store(fitted.part) | vars(fitted.scales) | {"inner_auc": fitted.inner_auc}
            folder.write_arrays(f"{model}/{fit}.arrow", arrays)
    folder.write_arrays("trees.arrow", {str(fit): each.nodes for fit, each in enumerate(trees)})
    facts = PooledFacts(
        format_version=2,
        as_of=read_roster(scope).as_of,
        campaigns=[campaign.id for campaign in corpus.campaigns],
        converters=[seed_set.facts.positives for seed_set in corpus.seed_sets],
        left_out_groups=groups,
        rows=sum(seed_set.facts.rows for seed_set in corpus.seed_sets),
        features=len(corpus.space.features),
        typical_pace=pace,
        settings=scope.settings.models,
    )
    pooled, active = Pooled(Artifact(NAME, "", folder, meta=facts.model_dump())), read_roster(scope).active
    votes = scope.engine.map_in_processes(partial(_write_results, scope, pooled), active)
    return facts.but(
        tree_shares=tree_shares(
            list(filter(None, tracked(votes, len(active), "Each campaign's own weights")))
        )
    )


def build_pooled_fit(scope: StageScope, roster: Roster, profiles: Profiles) -> Artifact:
    """What campaigns share, learned for each test and once on all data. Backfills are fitted against it."""
    for campaign in roster.active:
        for source in (roster.artifact, profiles.artifact):
            require_built_from(SeedSet.open(scope, campaign.key).artifact, source)
    return scope.build(partial(_write, scope), over=roster.active)
