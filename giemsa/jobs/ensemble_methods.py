"""The methods paragraph of an ensemble."""

from collections.abc import Sequence

from giemsa.errors import format_series
from giemsa.files import read_json
from giemsa.jobs.base import AnyJob
from giemsa.jobs.methods import Procedure
from giemsa.report.methods import Methods

# The topics that are about the data and its scoring, and so hold for all members.
_BEFORE, _AFTER = (
    ("data", "source", "split", "finder"),
    ("left out", "cut-outs", "intervals", "clinical value", "hardware"),
)


def describe_ensemble(members: Sequence[AnyJob], procedure: Procedure) -> Methods | None:
    records = [record for job in members if (record := job.describe_methods(procedure)) is not None]
    if len(records) < len(members):
        return None
    summary, titles = read_json(members[0].files.summary), [job.model.title for job in members]
    kinds = format_series(f"{titles.count(title)} × {title}" for title in dict.fromkeys(titles))
    call = f"The decision threshold was {summary['decision']['threshold']:.3g}, the mean of the members' thresholds."
    own = {
        "model": f"The model was an ensemble of {len(members)} models that had been trained earlier ({kinds}). Its "
        "probability was the mean of theirs, each as calibrated in its own run, and nothing was fitted to these data.",
        "threshold": call if len(summary["classes"]) == 2 else "The most probable class was called.",
    }
    # Members can differ in what they say, as when one of them keeps no record of its training data.
    shared = {name: {record.topics.get(name, "") for record in records} for name in (*_BEFORE, *_AFTER)}
    if len(shared["split"]) > 1:
        shared["split"] = {"Their overlap with the training data could not be checked in full for every member."}
    before, after = ({name: min(shared[name]) for name in names} for names in (_BEFORE, _AFTER))
    return Methods(before | own | after, {name: one for record in records for name, one in record.versions.items()})
