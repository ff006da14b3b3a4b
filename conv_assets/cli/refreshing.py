"""What `conv-assets refresh` prints."""

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.cli.terminal import show_line, show_table
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.publishing import refresh
from conv_assets.publishing.feed import input_findings


def show_refresh(project: Project, is_new: bool) -> None:
    """Print how the lists in service have changed, how old their models are, and what needs attention."""
    run = refresh.run_to_refresh(project)
    if is_new:
        lists = map(AudienceFacts.of, run.audiences)
        rows = [
            [facts.campaign_id, facts.rows, facts.added, facts.removed]
            for facts in lists
            if facts.key not in run.carried_keys
        ]
        show_table(["Campaign", "Users", "Added", "Removed"], rows)
        show_line(f"Published as run {run.number}, as of {day_date(run.as_of)}.")
    else:
        show_line(f"Nothing has changed. Run {run.number}, as of {day_date(run.as_of)}, stays in service.")
    show_line(refresh.describe_age(run.trained_as_of, run.as_of))
    for sentence in refresh.describe_pending(project, run):
        show_line(sentence, "yellow")
    for finding in input_findings(project):
        if not finding.passed:  # such as a new day's file that no source names
            show_line(f"{finding.table}: {finding.message}", "yellow")
