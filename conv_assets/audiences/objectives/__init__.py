"""What audiences can be ranked by.

To add an objective, write a module here that defines `OBJECTIVE`, and put its name in
`settings.audience.ObjectiveName`.
"""

from importlib import import_module
from typing import get_args

from conv_assets.audiences.objectives.base import AudienceObjective
from conv_assets.project.settings.audience import ObjectiveName

MODULES = {name: f"{__name__}.{name}" for name in get_args(ObjectiveName)}
OBJECTIVES: dict[str, AudienceObjective] = {
    name: import_module(module).OBJECTIVE for name, module in MODULES.items()
}
