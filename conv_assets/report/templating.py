"""The Jinja environment of the report, the study and the backtest. It escapes every value."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from conv_assets import __version__
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.keys import campaign_key
from conv_assets.report import words
from conv_assets.report.charts import percent


def _with_commands(message: str) -> Markup:
    """Escape a message, and set the commands that it names in backticks as code."""
    return Markup(re.sub(r"`(conv-assets [a-z -]+)`", r"<code>\1</code>", str(escape(message))))


TEMPLATES = Environment(
    loader=PackageLoader("conv_assets.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "percent": percent,
    "thousands": "{:,.0f}".format,
    "times": words.times,
    "about": words.about,
    "counted": words.counted,
    "within": words.within,
    "long_date": words.long_date,
    "day_date": day_date,
    "key": campaign_key,
    "with_commands": _with_commands,
}
TEMPLATES.globals["version"] = __version__
