"""From clean tables to each campaign's models."""

from functools import partial

from conv_assets.crawl import build_landing_pages
from conv_assets.defs.building import from_campaign_stage, from_stage
from conv_assets.features.campaigns import build_campaign_vectors
from conv_assets.features.profiles import FEATURES, build_user_profiles
from conv_assets.seeds.delays import build_conversion_delays
from conv_assets.seeds.stage import build_seed_sets
from conv_assets.training.campaign_models import build_local_models, build_pooled_models
from conv_assets.training.pooled_fit import build_pooled_fit

landing_pages = from_stage(
    "landing_pages",
    "features",
    ["creatives"],
    build_landing_pages,
    "One row per landing URL, with its status, title and main text.",
)
campaign_vectors = from_stage(
    "campaign_vectors",
    "features",
    ["landing_pages", "creatives", "campaigns", "activity", "campaign_roster"],
    build_campaign_vectors,
    "One row per campaign and word of its creatives and landing pages.",
)
user_profiles = from_stage(
    "user_profiles",
    "features",
    ["activity", "ad_events", "users", "opt_outs", "campaign_roster"],
    build_user_profiles,
    "One profile per user, readable as of any day.",
    FEATURES,
)
conversion_delays = from_stage(
    "conversion_delays",
    "seeds",
    ["ad_events", "campaign_roster"],
    build_conversion_delays,
    "One row per campaign and kind of exposure: the share of conversions that come within each delay.",
)
seed_set = from_campaign_stage(
    "seed_set",
    "seeds",
    ["user_profiles", "ad_events", "conversion_delays", "opt_outs"],
    build_seed_sets,
    "One row per converter or sampled non-converter, and weekly cut-off day, with their profile from before that day.",
)
local_model = from_campaign_stage(
    "local_model",
    "models",
    ["seed_set"],
    build_local_models,
    "Weights from the campaign's own seed set alone.",
)
pooled_fit = from_stage(
    "pooled_fit",
    "models",
    ["seed_set", "campaign_vectors"],
    build_pooled_fit,
    "What campaigns share, learned for each test and once on all data. Backfills are fitted against it.",
)
pooled_models = [
    from_campaign_stage(
        f"{model}_model",
        "models",
        ["pooled_fit", "seed_set"],
        partial(build_pooled_models, model=model),
        description,
    )
    for model, description in {
        "merge": "The weights that all campaigns share: who converts at all.",
        "interaction": "The shared weights plus those that follow from the campaign's creatives and landing pages.",
        "global_local": "The shared and metadata weights plus the campaign's own. Without converters, the first two.",
        "trees": "Gradient-boosted trees, shared by all campaigns, on users' habits and likeness to its converters.",
    }.items()
]
